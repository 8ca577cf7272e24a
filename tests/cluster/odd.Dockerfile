# A worker's image with all that a manifest does not show: no shell, a user, a PYTHONPATH, and an entrypoint
# that must be PID 1. With PYTHONHOME=/opt/python, its Python is one that the tap's mounts do not reach.
FROM python:3.11-slim
COPY --from=localhost/headroom:test /opt/headroom /opt/headroom
COPY --from=localhost/headroom:test /usr/local/lib/python3.11 /usr/local/lib/python3.11
RUN printf '%s\n' '#!/usr/local/bin/python' 'import os, sys' \
      'assert os.getpid() == 1, "must be PID 1"' 'os.execvp(sys.argv[1], sys.argv[1:])' >/init \
 && chmod 755 /init && mkdir -p /opt/python/lib && ln -s /usr/local/lib/python3.11 /opt/python/lib/ \
 && rm -f /bin/sh /bin/bash /bin/dash /bin/ash /bin/sleep /usr/bin/sh /usr/bin/sleep
ENV PYTHONPATH=/app PATH=/opt/headroom/bin:$PATH
USER 1234:1234
ENTRYPOINT ["/init"]
CMD ["celery", "-A", "gated", "worker"]
