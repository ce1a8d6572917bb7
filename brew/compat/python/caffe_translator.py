"""Out of scope: importing it says so."""

from caffe2._aliases import out_of_scope

out_of_scope(__name__, "Convert the model with Caffe2 once, and load the .pb files.")
