"""Point clouds: operators on the occupied sites of a voxel grid."""
