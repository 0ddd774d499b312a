# Python workers for Flink and Dataflow. Build from the repository root, with the Python and Beam that you submit from:
#   docker build -f runners/deploy/Dockerfile --target worker --build-arg BEAM=2.79.0 -t IMAGE .
ARG PYTHON=3.11
ARG BEAM=2.79.0

FROM apache/beam_python${PYTHON}_sdk:${BEAM} AS beam
FROM gcr.io/dataflow-templates-base/python311-template-launcher-base:20230622_RC00 AS launcher

FROM python:${PYTHON}-slim AS worker
ARG BEAM
ARG UV_NO_CACHE=1
ARG UV_COMPILE_BYTECODE=1
COPY --from=beam /opt/apache/beam /opt/apache/beam
WORKDIR /opt/scenebeam
COPY pyproject.toml setup.py README.md LICENSE ./
COPY core core
COPY transforms transforms
COPY pipelines pipelines
COPY runners runners
RUN pip install --no-cache-dir "uv==0.14.0" \
    && uv pip install --python "$(command -v python)" "apache-beam==${BEAM}" ".[s3,gcp]"
WORKDIR /tmp
# Everything is installed, so a worker need not make a virtual environment each time it starts.
ENV RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1
ENTRYPOINT ["/opt/apache/beam/boot"]

# The same image with Dataflow's Flex Template launcher. It still serves as a worker.
FROM worker AS template
COPY --from=launcher /opt/google/dataflow/python_template_launcher /opt/google/dataflow/python_template_launcher
ENV FLEX_TEMPLATE_PYTHON_PY_FILE=/opt/scenebeam/runners/deploy/flex_template.py
