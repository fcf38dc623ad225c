"""From the boxes and class scores of a head to detections."""
