# Your own packages and code on a torchkiln image. Copy it beside requirements.txt and train.py:
#   docker build --build-arg BASE=REPOSITORY:cu130 --tag trainer:1 .
#   torchkiln certify trainer:1
ARG BASE=torchkiln:cu130
FROM ${BASE}

# pip refuses a requirement that would replace torch, Triton or the CUDA wheels.
COPY requirements.txt /app/
RUN pip install --no-cache-dir -r /app/requirements.txt
COPY . /app

# Last: the manifest that `torchkiln verify` and `certify` check against.
RUN torchkiln seal
WORKDIR /app
CMD ["python", "train.py"]
