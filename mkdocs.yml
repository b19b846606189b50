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
  - Home: index.md
  - Start:
      - getting-started.md
      - running.md
      - porting.md
      - notebooks.md
      - examples.md
      - ecosystem.md
      - libraries.md
      - programs.md
  - Speed and hardware:
      - compiling.md
      - profiling.md
      - devices.md
      - distributed.md
      - sharding.md
      - memory.md
      - recomputation.md
      - amp.md
  - Tensors and gradients:
      - tensors.md
      - slicing.md
      - autograd.md
      - jax.md
      - distributions.md
  - Models:
      - nn.md
      - activations.md
      - losses.md
      - functional.md
      - sequences.md
      - summary.md
      - optimizers.md
      - llm.md
      - zoo.md
  - Data and files:
      - data.md
      - datasets.md
      - vision.md
      - saving.md
      - checkpoint.md
  - Beside PyTorch:
      - differences.md
      - parity.md
      - performance.md
  - API reference:
      - reference/execution.md
      - reference/tensors.md
      - reference/training.md
      - reference/datasets.md
      - reference/models.md
  - Working on clorch:
      - architecture.md
      - adding-ops.md
      - conformance.md
      - releasing.md
