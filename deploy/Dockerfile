# From the repository's root: docker build -f deploy/Dockerfile -t REGISTRY/wattledger:VERSION .
# The base needs Python 3.11 or newer with venv, and glibc for NVIDIA's library.
ARG BASE=docker.io/library/python:3.13-slim-trixie

FROM ${BASE} AS build
# The clients for Dataflow and PostgreSQL. Leave either out for a smaller image.
ARG EXTRAS=dataflow,postgres
# With no network: "--no-index --find-links dist/wheels", after deploy/fetch-wheels.sh.
ARG PIP_FLAGS=""
WORKDIR /src
COPY . .
RUN python3 -m venv /opt/wattledger \
    && /opt/wattledger/bin/pip install --no-cache-dir ${PIP_FLAGS} --constraint requirements/dev.txt ".[${EXTRAS}]" \
    && /opt/wattledger/bin/pip uninstall --yes pip setuptools

FROM ${BASE}
COPY --from=build /opt/wattledger /opt/wattledger
# A base's machine id would change with the image, and make the books on the host look like another machine's.
RUN rm -f /etc/machine-id && install -d -o 65532 -g 65532 /var/lib/wattledger
ENV PATH=/opt/wattledger/bin:${PATH} WATTLEDGER_STATE_DIR=/var/lib/wattledger
USER 65532:65532
EXPOSE 9877 9878
ENTRYPOINT ["wattledger"]
CMD ["--help"]
