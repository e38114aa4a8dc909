name: mitoshot
display_name: mitoshot
contributions:
  commands:
    - id: mitoshot.panel
      title: Segment mitochondria
      python_name: mitoshot.napari.panel:Panel
  widgets:
    - command: mitoshot.panel
      display_name: Segment mitochondria
