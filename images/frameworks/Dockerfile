# PyTorch and JAX for CPUs under tfsup, with the trainers of docs/frameworks.md. `make image-frameworks` builds it.
# Its context holds this folder and tests/tools, whose lists pin the versions that the tests use.
ARG BASE=debian:trixie-slim
# An image with the binary at /tfsup, as the top-level Dockerfile makes.
ARG TFSUP=tfsup

FROM ${TFSUP} AS binary

FROM ${BASE} AS packages
RUN apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends ca-certificates python3-venv \
    && python3 -m venv /opt/installer \
    && /opt/installer/bin/pip install --quiet --no-cache-dir py-rattler==0.30.0
COPY tests/tools/conda_install.py tests/tools/packages/torch.conda tests/tools/packages/jax.conda /lists/
RUN /opt/installer/bin/python /lists/conda_install.py /opt/python $(sed 's/#.*//' /lists/*.conda)
COPY tests/tools/packages/torch.conda-pip tests/tools/packages/jax.conda-pip /lists/
# conda's Python would trust only its own list of CAs, and so no private mirror.
ENV PIP_CERT=/etc/ssl/certs/ca-certificates.crt
# The trainer's user cannot write bytecode here, and without it every start would compile the frameworks.
RUN for list in /lists/*.conda-pip; do \
        /opt/python/bin/python -m pip install --quiet --no-cache-dir --no-deps -r "$list" || exit; \
    done \
    && /opt/python/bin/python -m compileall -q -j0 /opt/python/lib/python3.*/site-packages

FROM ${BASE}
ENV PATH=/opt/python/bin:$PATH
ENTRYPOINT ["tfsup"]
HEALTHCHECK --interval=5s CMD ["tfsup", "health"]
WORKDIR /examples

RUN apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/* \
    && useradd --uid 1000 --create-home trainer \
    && install -d -o trainer -g trainer /checkpoints
COPY --from=packages /opt/python /opt/python
USER 1000:1000

COPY images/frameworks/examples/*.py ./
COPY --from=binary /tfsup /usr/local/bin/tfsup
