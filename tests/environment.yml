# Added to .env/ by `./x test`, `./x lint` and `./x bench`.
name: trainyard
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gtest
  - gmock
  - clang-tools=22
  - clangdev=22
  - shellcheck
  - cuda-nvrtc  # To compile the kernels for each architecture.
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
  - jsonschema
  - lightning
  - scikit-learn
  - pip
  - pip:
      - tensorboard
      - tfrecord
      - wandb
      - playwright
      - sentence-transformers
      - rasterio  # With conda-forge's, the solver does not finish.
