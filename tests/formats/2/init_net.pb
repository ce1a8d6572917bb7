

saved_initwconv_wconv_bbn_sbn_bbn_rmbn_rivlogits_wlogits_b"Load*
db"init_net.weights.minidb*
db_type"minidb2 
computed_params:bn_rm:bn_riv