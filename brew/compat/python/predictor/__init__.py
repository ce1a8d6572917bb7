"""Exporting trained models in the two forms that Caffe2 has."""
