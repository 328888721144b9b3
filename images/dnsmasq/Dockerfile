# A DNS server that answers only from its arguments, and asks no server that they do not name.
ARG BASE=debian:trixie-slim

FROM ${BASE}
RUN apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends dnsmasq-base \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/* \
    && printf '%s\n' keep-in-foreground log-facility=- no-resolv no-hosts 'local=/#/' >/etc/dnsmasq.conf
CMD ["dnsmasq"]
