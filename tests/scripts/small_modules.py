"""The less used parts of `test_util`, `cnn`, databases, device placement and exports."""

import json

from caffe2.python import cnn, core, muji, test_util, workspace
from caffe2.python.predictor import predictor_exporter

result = {}
test_util.randBlobsFloat32(["a", "b"], 2, 3, offset=5)
arrays = workspace.FetchBlobs(["a", "b"])
result["random"] = [f"{x.dtype} {x.shape} {((x >= 5) & (x <= 6)).all()}" for x in arrays]

model = cnn.CNNModelHelper()
result["fills"] = [str(model.XavierInit), str(model.ZeroInit)]

net = core.Net("two_devices")
net.Relu("a", "y")
with core.DeviceScope(muji.OnGPU(1)):
    net.Add(["y", "y"], "z")
net.Tanh("z", "out")
result["count"] = test_util.numOps(net)
(together,) = core.InjectDeviceCopiesAmongNetsWithoutB2D([net])
for key, each in (("copies", core.InjectCrossDeviceCopies(net)[0]), ("among nets", together)):
    result[key] = [" ".join([op.type, *op.input, *op.output]) for op in each.Proto().op]

net = core.Net("one_sum")
net.Add(["a", "b"], "y")
workspace.RunNetOnce(net)
export = predictor_exporter.PredictorExportMeta(net, ["b"], ["a"], ["y"])
meta = predictor_exporter.get_meta_net_def(export)
result["blobs"] = sorted(" ".join([each.key, *each.value]) for each in meta.blobs)
result["nets"] = sorted(each.key for each in meta.nets)

db = workspace.C.create_db("minidb", "records", workspace.C.Mode.new)
transaction = db.new_transaction()
transaction.put("first", b"1")
transaction.put("second", b"2")
del transaction, db
db = workspace.C.create_db("minidb", "records", workspace.C.Mode.read)
cursor = db.new_cursor()
cursor.next()
second = cursor.key()
cursor.seek_to_first()
result["cursor"] = f"{second} {cursor.key()} {cursor.supports_seek()}"
del cursor
print(json.dumps(result))
