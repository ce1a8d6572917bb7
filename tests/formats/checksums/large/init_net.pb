

layer_initny_wy_b"Load*
db"init_net.weights.minidb*
db_type"minidb**
	checksums:y_w=831881884:y_b=2747386400