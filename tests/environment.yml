# Added to .env/ by `./x test`, `./x lint` and `./x bench`.
name: trainyard
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gtest
  - gmock
  - clang-tools=22
  - shellcheck
  - python=3.11
  - pytorch=2.13.0=cpu_mkl*
  - torchvision
  - timm
  - transformers
  - pillow
  - pyarrow-core
  - numpy
  - safetensors
  - pytest
  - pytest-xdist
  - ruff
  - mypy
  - diffusers
  - webdataset
  - rasterio
  - jsonschema
  - lightning
  - pip
  - pip:
      - tensorboard
      - tfrecord
      - wandb
      - playwright
