# `./run docs` builds the site into site/. It fetches nothing from any other host.
site_name: clorch
site_description: Runs PyTorch programs on JAX, unedited and compiled
strict: true
use_directory_urls: false

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: teal
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: teal

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false
            filters: ["!^_", "!^(extra_repr|reset_parameters)$"]
            heading_level: 2
            line_length: 72
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_root_members_full_path: false
            show_signature_annotations: true
            show_source: false

nav:
  - Guide:
      - index.md
      - running.md
      - porting.md
      - libraries.md
      - compiling.md
      - tensors.md
      - autograd.md
      - sparse.md
      - dispatch.md
      - training.md
      - datasets.md
      - vision.md
      - models.md
      - checkpoint.md
      - exporting.md
      - fx.md
      - onnx.md
      - quantization.md
      - devices.md
      - distributed.md
      - launching.md
      - large-models.md
      - dtensor.md
      - tensor-parallel.md
      - fsdp1.md
      - sharded-checkpoints.md
  - Reference:
      - differences.md
      - parity.md
      - performance.md
      - reference/execution.md
      - reference/training.md
      - reference/models.md
  - Internals:
      - architecture.md
      - adding-ops.md
      - conformance.md
      - releasing.md
