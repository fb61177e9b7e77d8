# One target for each service, with only the libraries that it imports: docker build -f deploy/Dockerfile --target stm .
FROM python:3.14-slim AS base
ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1
# numba caches compiled code in the home directory, because site-packages is read-only for this user.
RUN useradd --create-home --uid 10001 mossy

FROM base AS wheel
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY shared shared
COPY services services
COPY clients clients
RUN pip wheel --no-deps --wheel-dir /wheel .

FROM base AS common
ENV MOSSY_HOST=0.0.0.0
WORKDIR /home/mossy
# constraints.txt pins every package (`make lock`). A change to it invalidates all the layers below.
COPY deploy/requirements /requirements
RUN pip install -c /requirements/constraints.txt -r /requirements/common.txt

FROM common AS stm
# torch is for the `dense` baseline, and PyPI's Linux build includes several GB of CUDA. With --no-deps, only torch
# comes from this index: the next step installs its dependencies from PyPI, which has the pinned versions.
RUN pip install torch --no-deps -c /requirements/constraints.txt --index-url https://download.pytorch.org/whl/cpu
RUN pip install -c /requirements/constraints.txt -r /requirements/stm.txt
COPY --from=wheel /wheel /wheel
RUN pip install --no-deps /wheel/*.whl
USER 10001
ENV MOSSY_SERVICES=stm
# Fills the numba cache, so that the first decision does not wait for compilation.
RUN python -c "import mossy; agent = mossy.local().agent('a', ['x', 'y']); \
    [agent.reward(agent.decide({'n': n}).id, n % 2 if n < 20 else n) for n in range(60)]"
CMD ["mossy", "serve", "stm"]

FROM common AS ltm
# For a GPU, pass PyPI's index.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install torch --no-deps -c /requirements/constraints.txt --index-url $TORCH_INDEX
RUN pip install -c /requirements/constraints.txt -r /requirements/ltm.txt
COPY --from=wheel /wheel /wheel
RUN pip install --no-deps /wheel/*.whl
USER 10001
ENV MOSSY_SERVICES=ltm HF_HOME=/home/mossy/weights
RUN mkdir weights
# The hub model to include in the image, so that containers do not download it. An empty value includes none.
ARG PREFETCH_WEIGHTS=timm/resnet18.a1_in1k
RUN [ -z "$PREFETCH_WEIGHTS" ] || \
    python -c "from mossy_ltm.vision.weights import load_weights; load_weights('$PREFETCH_WEIGHTS')"
CMD ["mossy", "serve", "ltm"]

FROM common AS env
RUN pip install -c /requirements/constraints.txt -r /requirements/env.txt
COPY --from=wheel /wheel /wheel
RUN pip install --no-deps /wheel/*.whl
USER 10001
ENV MOSSY_SERVICES=env
CMD ["mossy", "serve", "env"]

FROM common AS orchestrator
RUN pip install -c /requirements/constraints.txt -r /requirements/orchestrator.txt
COPY --from=wheel /wheel /wheel
RUN pip install --no-deps /wheel/*.whl
USER 10001
ENV MOSSY_SERVICES=orchestrator
CMD ["mossy", "serve", "orchestrator"]
