FROM debian:12-slim
RUN apt-get update && apt-get install -y --no-install-recommends ruby-sidekiq && rm -r /var/lib/apt/lists
