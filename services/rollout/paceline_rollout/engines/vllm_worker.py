"""Runs inside each of vLLM's workers, and loads a staged version into its shard of the model."""

from typing import Any

import torch
from vllm import _custom_ops
from vllm.config import set_current_vllm_config
from vllm.model_executor.model_loader.reload import finalize_layerwise_reload, initialize_layerwise_reload

from paceline.proto.rollout_pb2 import Manifest
from paceline_rollout.staging import Staged

# On CPU, oneDNN keeps a repacked copy of a tied head, which no reload reaches. GPUs never read this.
_custom_ops._supports_onednn = False


class Extension:
    """vLLM mixes this into its worker class."""

    @torch.no_grad()
    def load_staged(self: Any, manifest: bytes) -> str:
        """Returns what is wrong, if anything: vLLM itself accepts an update that leaves tensors out."""
        model = self.get_model()
        expected = {name for name, _ in model.named_parameters()}
        weights = Staged.at(Manifest.FromString(manifest)).weights
        with set_current_vllm_config(self.vllm_config):
            initialize_layerwise_reload(model)
            loaded = model.load_weights(weights.tensors(self.device))
            finalize_layerwise_reload(model, self.model_config)
        if self.device.type == "cpu":
            # The CPU's expert kernels, too, keep a repacked copy that vLLM makes only at the first load.
            for layer in (layer for layer in model.modules() if hasattr(layer, "w13_weight")):
                layer.quant_method.moe_kernel.fused_experts.process_weights_after_loading(layer)
        missing = sorted(expected - loaded)
        return f"the pushed weights lack {', '.join(missing[:3])}" if missing else ""
