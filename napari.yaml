name: vesseltrace
display_name: vesseltrace
categories: [Segmentation, Annotation, IO]
contributions:
  commands:
    - id: vesseltrace.load
      title: Load images
      python_name: vesseltrace.gui.docks.load:LoadDock
    - id: vesseltrace.tiles
      title: Browse tiles
      python_name: vesseltrace.gui.docks.tiles:TilesDock
    - id: vesseltrace.extract
      title: Extract vessels
      python_name: vesseltrace.gui.docks.extract:ExtractDock
    - id: vesseltrace.edit
      title: Edit the skeleton
      python_name: vesseltrace.gui.docks.edit:EditDock
    - id: vesseltrace.review
      title: Review likely errors
      python_name: vesseltrace.gui.docks.review:ReviewDock
    - id: vesseltrace.train
      title: Paint labels and fine-tune
      python_name: vesseltrace.gui.docks.train:TrainDock
    - id: vesseltrace.measure
      title: Measure vessels
      python_name: vesseltrace.gui.docks.measure:MeasureDock
    - id: vesseltrace.export
      title: Export and import
      python_name: vesseltrace.gui.docks.export:ExportDock
    - id: vesseltrace.reader
      title: Open images, projects and SWC files
      python_name: vesseltrace.gui.reader:get_reader
    - id: vesseltrace.sample
      title: Open the synthetic tumour
      python_name: vesseltrace.gui.reader:read_sample
  readers:
    - command: vesseltrace.reader
      accepts_directories: true
      filename_patterns:
        ["*.czi", "*.lsm", "*.lif", "*.lof", "*.xlef", "*.xlcf", "*.xlif", "*.nd2", "*.oib", "*.oif", "*.oir", "*.ims",
         "*.tif", "*.tiff", "*.btf", "*.tf8", "*.companion.ome", "*.zarr",
         "*.nii", "*.nii.gz", "*.mha", "*.mhd", "*.nrrd", "*.nhdr", "*.dcm", "*.ima", "*.swc",
         # npe2 lower-cases a pattern but not the file's name, so TileConfiguration's capitals need wildcards.
         "*ile?onfiguration*.txt", "*project.sqlite", "*.vesseltrace"]
  widgets:
    - command: vesseltrace.load
      display_name: Load
    - command: vesseltrace.tiles
      display_name: Tiles
    - command: vesseltrace.extract
      display_name: Extract
    - command: vesseltrace.edit
      display_name: Edit
    - command: vesseltrace.review
      display_name: Review
    - command: vesseltrace.train
      display_name: Train
    - command: vesseltrace.measure
      display_name: Measure
    - command: vesseltrace.export
      display_name: Export
  sample_data:
    - command: vesseltrace.sample
      key: tumour
      display_name: Tumour vessels (synthetic)
