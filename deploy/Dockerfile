# From the repository's root: docker build --file deploy/Dockerfile --tag vitalward .

FROM python:3.13-slim AS build
COPY pyproject.toml README.md /source/
COPY src /source/src
RUN python -m venv /opt/vitalward \
    && /opt/vitalward/bin/pip install --no-cache-dir "/source[cluster,notify]"
RUN /opt/vitalward/bin/vitalward warm-up

FROM python:3.13-slim
RUN useradd --uid 10001 --user-group --no-create-home vitalward \
    && install -d -o vitalward -g vitalward -m 0700 /var/lib/vitalward /var/cache/vitalward
COPY --from=build /opt/vitalward /opt/vitalward
COPY deploy/settings.yaml /etc/vitalward/settings.yaml
# The kernels were compiled for the processor that built the image. Another kind compiles them
# once, into the cache.
ENV PATH=/opt/vitalward/bin:$PATH \
    NUMBA_CACHE_DIR=/var/cache/vitalward \
    VITALWARD_DATA_DIR=/var/lib/vitalward
USER 10001:10001
VOLUME /var/lib/vitalward /var/cache/vitalward
ENTRYPOINT ["vitalward"]
CMD ["run", "--config", "/etc/vitalward/settings.yaml"]
