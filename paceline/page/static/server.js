// Calls to the learner or to `paceline view`.

// The token leaves the address bar, where it would be copied and photographed, and lasts as long as the tab.
function takeToken() {
  const given = location.hash.match(/^#token=(.+)/);
  if (!given) return;
  sessionStorage.token = decodeURIComponent(given[1]);
  history.replaceState(null, "", location.pathname);
}
takeToken();
addEventListener("hashchange", takeToken);

export async function call(route, query = {}, method = "GET") {
  const headers = sessionStorage.token ? { Authorization: `Bearer ${sessionStorage.token}` } : {};
  const signal = AbortSignal.timeout(60_000);
  const response = await fetch(`${route}?${new URLSearchParams(query)}`, { method, headers, signal });
  if (response.ok) return response;
  throw Object.assign(new Error(`${route} answered ${response.status}`), { status: response.status });
}

export const get = async (route, query) => (await call(route, query)).json();

/** A copy of metrics.jsonl or eval.jsonl. */
export class Rows {
  rows = [];
  names = new Set();
  #cursor = "";

  constructor(kind) {
    this.route = `data/rows/${kind}`;
  }

  /** Fetches only what is new, and says whether anything was. */
  async update() {
    for (let changed = false; ; changed = true) {
      const response = await call(this.route, { cursor: this.#cursor });
      const cursor = response.headers.get("Paceline-Cursor");
      const text = await response.text();
      if (cursor === this.#cursor) return changed;
      const rows = text.split("\n").filter((line) => line.trim()).map((line) => JSON.parse(line));
      if (response.headers.get("Paceline-Start") === "0") [this.rows, this.names] = [[], new Set()];
      for (const row of rows) {
        this.rows.push(row);
        for (const name in row) this.names.add(name);
      }
      this.#cursor = cursor;
      // Asking until nothing is new would never end while steps come faster than replies.
      if (response.headers.get("Paceline-More") === "0") return true;
    }
  }

  under(prefix) {
    return [...this.names].filter((name) => name.startsWith(prefix)).map((name) => name.slice(prefix.length));
  }

  /** A source's name may hold a slash, so its reward's parts are known by extending another name. */
  get sources() {
    const names = this.under("reward/source/");
    return names.filter((name) => !names.some((other) => name.startsWith(`${other}/`))).sort();
  }
}

export const metrics = new Rows("metrics");
export const evaluations = new Rows("eval");
export const evaluationSets = () => [...new Set(evaluations.rows.map((row) => row.set))];
