# One image for both roles. With no arguments it runs the aggregator.
FROM python:3.11-slim AS build
# "ranker" adds the learned ranker for ordering.
ARG EXTRAS=""
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY heartbeat heartbeat
COPY sidecar sidecar
COPY aggregator aggregator
COPY headroom headroom
RUN python -m venv --without-pip /opt/headroom \
 && PIP_CONSTRAINT=/src/constraints.txt python -m pip --python /opt/headroom/bin/python install --no-cache-dir --no-compile ".[sqs${EXTRAS:+,$EXTRAS}]"
# A static shell, which the sidecar lends to the worker's container for its hook and its liveness probe.
RUN [ -x /bin/busybox ] || { apt-get update && apt-get install -y --no-install-recommends busybox-static; }
RUN mkdir /opt/headroom/libexec && cp -L /bin/busybox /opt/headroom/libexec/busybox

FROM python:3.11-slim
ARG EXTRAS=""
RUN [ -z "$EXTRAS" ] || { apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -r /var/lib/apt/lists; }
COPY --from=build /opt/headroom /opt/headroom
# The base image has no bytecode, and a read-only root cannot cache any: without it, every start
# costs a second of CPU and several MiB. Unchecked, because layers need not keep file times.
RUN python -m compileall -q -f -j 0 --invalidation-mode unchecked-hash -x '/(tests?|idlelib|lib2to3)/' \
    /opt/headroom/lib /usr/local/lib/python3.11
ENV PATH=/opt/headroom/bin:$PATH
USER 65532:65532
EXPOSE 6000 8080 8790
ENTRYPOINT ["headroom"]
CMD ["aggregator"]
