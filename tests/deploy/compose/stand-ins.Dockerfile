# Debian's programs, with the users, folders and commands of the official images.

FROM debian-root AS debian
ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

FROM debian AS python
COPY . /packages
ENV LANG=C.UTF-8 PIP_NO_INDEX=1 PIP_FIND_LINKS=/packages
# redis-py needs async-timeout before Python 3.11.3, and Debian's is 3.11.2.
RUN rm /usr/lib/python3*/EXTERNALLY-MANAGED && pip install --no-cache-dir async-timeout \
    && find /usr/lib/python3.* -name '*.pyc' -delete \
    && mkdir /etc/uv && printf 'no-index = true\nfind-links = ["/packages"]\n' > /etc/uv/uv.toml

FROM debian AS redis
WORKDIR /data

FROM debian AS prometheus
RUN install -d -o nobody /prometheus
USER nobody
ENTRYPOINT ["prometheus"]
CMD ["--config.file=/etc/prometheus/prometheus.yml", "--storage.tsdb.path=/prometheus"]

# Debian has no Grafana. This only holds its place, so that a test can look at what Grafana would be given.
FROM debian AS grafana
USER 472
STOPSIGNAL SIGKILL
ENTRYPOINT ["sleep", "infinity"]
