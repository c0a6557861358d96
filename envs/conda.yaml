# The jobs' environment under --sdm conda. The libraries come from pip, at the versions in requirements.txt, so that
# results match a run without conda: conda-forge has no simplejpeg, and an older TensorFlow.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - faiss-cpu==1.16.1
      - google-crc32c==1.9.1
      - huggingface-hub==2.8.0
      - imagecodecs==2026.3.6
      - jinja2==3.1.6
      - matplotlib==3.11.2
      - numpy==2.4.6
      - opencv-python-headless==5.1.0.95
      - pandas==3.1.2
      - pi-heif==1.4.0
      - pillow==13.0.0
      - protobuf==7.37.1
      - psutil==7.2.2
      - pyarrow==27.0.0
      - pycocotools==2.0.11
      - pydantic==2.14.4
      - pyyaml==6.0.5
      - rich==15.0.0
      - scipy==1.17.1
      - simplejpeg==1.9.0
      - tensorflow==2.22.0
      - timm==1.0.32
      - torch==2.14.1
      - torchvision==0.29.1
      - transformers==5.27.1
      - xxhash==4.1.0
