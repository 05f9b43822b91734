site_name: autotape
site_description: Reverse-mode automatic differentiation for NumPy
use_directory_urls: false  # so that site/ can be read without a server
hooks: [tools/manual_hooks.py]
watch: [autotape]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.indexes]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey}
extra:
  generator: false
extra_css: [manual.css]

markdown_extensions:
  - attr_list
  - def_list
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /source/

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guides:
      - The tape: tape.md
      - Training: training.md
      - Checkpoints: checkpoints.md
      - Custom gradients: custom-gradients.md
      - Compiling: compiling.md
      - Loops that write: loops.md
      - Transforms: transforms.md
      - Fitting: scipy.md
      - Solvers and sparse matrices: solvers.md
      - NumPy and SciPy code: numpy.md
      - Devices and MPI: devices.md
      - Testing: testing.md
      - PyTorch and JAX: interop.md
      - Exporting to ONNX: export.md
      - Troubleshooting: troubleshooting.md
  - Reference:
      - What is public: reference.md
      - reference/core.md
      - reference/arrays.md
      - reference/nn.md
      - reference/optim.md
      - reference/data.md
      - reference/random.md
      - reference/checkpoint.md
      - reference/testing.md
      - reference/interop.md
      - reference/linalg.md
      - reference/fft.md
      - reference/special.md
      - reference/stats.md
      - reference/integrate.md
      - reference/optimize.md
      - reference/sparse.md
      - reference/sparse.linalg.md
      - reference/interpolate.md
      - reference/ndimage.md
      - reference/signal.md
      - reference/spatial.md
      - reference/spatial.distance.md
      - Coverage: coverage.md
  - Migrating: migrating.md
  - Limits: limits.md
  - Performance: performance.md
  - Architecture: architecture.md
  - Contributing: contributing.md
