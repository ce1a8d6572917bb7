"""Out of scope: importing it says so."""

from caffe2._aliases import out_of_scope

out_of_scope(__name__, "Use test_util.TestCase and gradient_checker.")
