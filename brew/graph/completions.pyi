# `make catalogue` generates this file.
# fmt: off
# ruff: noqa: E501
from typing import Any

class Operators:
    def ATen(self, inputs: Any = (), outputs: Any = None, *, operator: Any = ..., overload_name: Any = None, parameters: Any = (), **kwargs: Any) -> Any:
        """`inputs:any* -> outputs*` The function `torch.ops.aten.<operator>`, if it is among the pure ones that are listed."""
    def Abs(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:number -> Y` The absolute value."""
    def Accumulate(self, inputs: Any = (), outputs: Any = None, *, gamma: Any = 1.0, **kwargs: Any) -> Any:
        """`X -> total` Sets `total` to `X + gamma * total`, or to `X` if it has no value of that shape yet."""
    def AccumulateHistogram(self, inputs: Any = (), outputs: Any = None, *, lower_bound: Any = 0.0, upper_bound: Any = 1.0, num_buckets: Any = 1, **kwargs: Any) -> Any:
        """`X -> counts totals` Counts in `num_buckets` equal bins, and one beyond each bound: of this run, and of all."""
    def Accuracy(self, inputs: Any = (), outputs: Any = None, *, top_k: Any = 1, **kwargs: Any) -> Any:
        """`P label:tensor -> accuracy` The share of rows whose label is among the `top_k` scores. A tie goes to the lower class."""
    def Acos(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` The inverse cosine."""
    def Adadelta(self, inputs: Any = (), outputs: Any = None, *, epsilon: Any = 1e-05, decay: Any = 0.95, **kwargs: Any) -> Any:
        """`param squares steps grad lr:scalar -> param squares steps` Adds `lr * grad * sqrt((steps + epsilon) / (squares + epsilon))`."""
    def Adagrad(self, inputs: Any = (), outputs: Any = None, *, epsilon: Any = 1e-05, decay: Any = 1.0, weight_decay: Any = 0.0, **kwargs: Any) -> Any:
        """`param squares grad lr:scalar -> param squares rate? update?` `squares = decay * squares + grad**2`, then adds `lr * grad / (sqrt(squares) + epsilon)`."""
    def Adam(self, inputs: Any = (), outputs: Any = None, *, beta1: Any = 0.9, beta2: Any = 0.999, epsilon: Any = 1e-05, **kwargs: Any) -> Any:
        """`param first second grad lr:scalar iteration:int -> param first second direction?` Adds `lr * sqrt(1 - beta2**t) / (1 - beta1**t) * first / (sqrt(second) + epsilon)`."""
    def AdamCorrections(self, inputs: Any = (), outputs: Any = None, *, beta1: Any = 0.9, beta2: Any = 0.999, **kwargs: Any) -> Any:
        """`iteration:int -> first second` `1 / (1 - beta1**t)` and `1 / sqrt(1 - beta2**t)`, where `t` is `iteration` or at least 1."""
    def AdamW(self, inputs: Any = (), outputs: Any = None, *, beta1: Any = 0.9, beta2: Any = 0.999, epsilon: Any = 1e-08, weight_decay: Any = 0.0, **kwargs: Any) -> Any:
        """`param first second grad lr:scalar c1:scalar c2:scalar -> param first second` Adds `lr * (c1 * first / (c2 * sqrt(second) + epsilon) + weight_decay * param)`."""
    def Add(self, inputs: Any = (), outputs: Any = None, *, broadcast: Any = False, axis: Any = -1, axis_str: Any = '', order: Any = 'NCHW', **kwargs: Any) -> Any:
        """`A:number B:number -> Y` `A + B`."""
    def AddPadding(self, inputs: Any = (), outputs: Any = None, *, padding_width: Any = 1, end_padding_width: Any = -1, **kwargs: Any) -> Any:
        """`X:tensor lengths:int? start:tensor? end:tensor? -> Y new_lengths?` Puts `padding_width` rows before each segment and `end_padding_width` rows after it."""
    def AffineChannel(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', is_learnable: Any = False, **kwargs: Any) -> Any:
        """`X scale bias -> Y` `X * scale + bias`, with one of each per channel. They are trained if `is_learnable`."""
    def Alias(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:any -> Y` `X` under a second name. From then on, what is written or fed to either shows in both."""
    def AliasWithName(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:any -> Y` `X`. torch's exporter leaves it in nets, to give a blob a name."""
    def Allgather(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:any* -> Y:tensor` One vector with the elements of all the inputs of all processes, process by process."""
    def Allreduce(self, inputs: Any = (), outputs: Any = None, *, average: Any = False, bucket: Any = False, size: Any = 0, **kwargs: Any) -> Any:
        """`X:any* -> Y:any*` Every output is the sum of all the inputs of all processes, or with `average` their mean."""
    def AllreduceSparse(self, inputs: Any = (), outputs: Any = None, *, average: Any = False, **kwargs: Any) -> Any:
        """`X:any* -> indices:int values` The sum, or with `average` the mean, of sparse gradients: all their rows, one after another."""
    def And(self, inputs: Any = (), outputs: Any = None, *, broadcast: Any = False, axis: Any = -1, axis_str: Any = '', order: Any = 'NCHW', **kwargs: Any) -> Any:
        """`A:tensor B:tensor -> Y` The and, or, or exclusive or of two bool tensors."""
    def Append(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor rows:tensor -> X` `X` with `rows` after its own. An empty `X` takes any rows."""
    def ArgMax(self, inputs: Any = (), outputs: Any = None, *, axis: Any = -1, keepdims: Any = True, **kwargs: Any) -> Any:
        """`X:number -> index` The index of the first largest, or smallest, value along `axis`."""
    def ArgMin(self, inputs: Any = (), outputs: Any = None, *, axis: Any = -1, keepdims: Any = True, **kwargs: Any) -> Any:
        """`X:number -> index` The index of the first largest, or smallest, value along `axis`."""
    def Asin(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` The inverse sine."""
    def Assert(self, inputs: Any = (), outputs: Any = None, *, error_msg: Any = '', **kwargs: Any) -> Any:
        """`X:tensor ->` Stops the net, with `error_msg`, unless every element is true or nonzero."""
    def AsyncNetBarrier(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`blobs:any* -> blobs*` Its first inputs, unchanged. It orders operators, which here run in their order anyway."""
    def Atan(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` The inverse tangent."""
    def AtomicFetchAdd(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`mutex:any A:int B:int -> sum previous` `A + B` and `A`, as scalars."""
    def AtomicFetchAdd64(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`mutex:any A:int B:int -> sum previous` `A + B` and `A`, as scalars."""
    def AtomicIter(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`mutex:any? iteration:int -> next` Adds 1 to a counter. Without an input, the counter is the output, which starts at 0."""
    def AveragePool(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', kernel: Any = None, kernel_h: Any = None, kernel_w: Any = None, kernels: Any = (), stride: Any = 1, stride_h: Any = None, stride_w: Any = None, strides: Any = (), dilation: Any = 1, dilation_h: Any = None, dilation_w: Any = None, dilations: Any = (), pad: Any = 0, pad_t: Any = None, pad_l: Any = None, pad_b: Any = None, pad_r: Any = None, pads: Any = (), legacy_pad: Any = 0, global_pooling: Any = False, count_include_pad: Any = False, **kwargs: Any) -> Any:
        """`X -> Y` The mean of each window. Padding is not counted unless `count_include_pad` is set."""
    def AveragePool1D(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', kernel: Any = None, kernel_h: Any = None, kernel_w: Any = None, kernels: Any = (), stride: Any = 1, stride_h: Any = None, stride_w: Any = None, strides: Any = (), dilation: Any = 1, dilation_h: Any = None, dilation_w: Any = None, dilations: Any = (), pad: Any = 0, pad_t: Any = None, pad_l: Any = None, pad_b: Any = None, pad_r: Any = None, pads: Any = (), legacy_pad: Any = 0, global_pooling: Any = False, count_include_pad: Any = False, **kwargs: Any) -> Any:
        """`X -> Y` The mean of each window. Padding is not counted unless `count_include_pad` is set."""
    def AveragePool2D(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', kernel: Any = None, kernel_h: Any = None, kernel_w: Any = None, kernels: Any = (), stride: Any = 1, stride_h: Any = None, stride_w: Any = None, strides: Any = (), dilation: Any = 1, dilation_h: Any = None, dilation_w: Any = None, dilations: Any = (), pad: Any = 0, pad_t: Any = None, pad_l: Any = None, pad_b: Any = None, pad_r: Any = None, pads: Any = (), legacy_pad: Any = 0, global_pooling: Any = False, count_include_pad: Any = False, **kwargs: Any) -> Any:
        """`X -> Y` The mean of each window. Padding is not counted unless `count_include_pad` is set."""
    def AveragePool3D(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', kernel: Any = None, kernel_h: Any = None, kernel_w: Any = None, kernels: Any = (), stride: Any = 1, stride_h: Any = None, stride_w: Any = None, strides: Any = (), dilation: Any = 1, dilation_h: Any = None, dilation_w: Any = None, dilations: Any = (), pad: Any = 0, pad_t: Any = None, pad_l: Any = None, pad_b: Any = None, pad_r: Any = None, pads: Any = (), legacy_pad: Any = 0, global_pooling: Any = False, count_include_pad: Any = False, **kwargs: Any) -> Any:
        """`X -> Y` The mean of each window. Padding is not counted unless `count_include_pad` is set."""
    def AveragedLoss(self, inputs: Any = (), outputs: Any = None, *, average: Any = True, **kwargs: Any) -> Any:
        """`X -> Y` The mean of all elements."""
    def BBoxTransform(self, inputs: Any = (), outputs: Any = None, *, legacy_plus_one: Any = True, angle_bound_on: Any = True, angle_bound_lo: Any = -90, angle_bound_hi: Any = 90, clip_angle_thresh: Any = 1.0, weights: Any = (1.0, 1.0, 1.0, 1.0), apply_scale: Any = True, rotated: Any = False, **kwargs: Any) -> Any:
        """`rois deltas im_info -> boxes batch_splits?` Each region moved by its `deltas` for each class, and clipped to its image."""
    def BRGNCHWCToPackedInt8BGRAStylizerDeprocess(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X mean -> Y` Floats `(N, 3, H, W)` plus their `mean`, cut to bytes `(N, H, W, 4)` with an alpha of 255."""
    def Barrier(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`world:any? ->` Waits until every process has reached it."""
    def BatchBoxCox(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X lambda1 lambda2 -> Y` `(z ** lambda1 - 1) / lambda1`, or `log(z)` where `lambda1` is 0, for each column."""
    def BatchBucketOneHot(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X lengths:int boundaries -> Y` For each column of `X`, a one-hot of its bucket among its own segment of `boundaries`."""
    def BatchBucketize(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X indices:int boundaries lengths:int -> buckets` `Bucketize` for the columns `indices` of a matrix, each with a segment of `boundaries`."""
    def BatchDenseToSparse(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`lengths:int indices:int X:number -> values` From each row of the matrix `X`, the values at its own segment of `indices`."""
    def BatchGather(self, inputs: Any = (), outputs: Any = None, *, axis: Any = 1, match_outer: Any = False, dense_gradient: Any = False, from_end: Any = True, **kwargs: Any) -> Any:
        """`X:tensor indices:int -> Y` `Gather` along axis 1."""
    def BatchMatMul(self, inputs: Any = (), outputs: Any = None, *, trans_a: Any = False, trans_b: Any = False, broadcast: Any = False, **kwargs: Any) -> Any:
        """`A B -> Y` Matrix products over the last two axes. With `broadcast` the others follow numpy's rules."""
    def BatchMoments(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', **kwargs: Any) -> Any:
        """`X -> mean mean_square` Each channel's mean, and the mean of its squares."""
    def BatchOneHot(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:number lengths:int values:number -> Y` Compares each column of `X` with its own segment of `values`: 1 where they are equal."""
    def BatchPermutation(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor indices:int -> Y` The rows of `X` in the order `indices`."""
    def BatchSparseToDense(self, inputs: Any = (), outputs: Any = None, *, dense_last_dim: Any = -1, default_value: Any = 0.0, **kwargs: Any) -> Any:
        """`lengths:int indices:int values:number like:shape? -> Y` A matrix of `default_value` with a row for each segment, which holds `values` at `indices`."""
    def BatchToSpace(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', block_size: Any = 2, pad: Any = 0, **kwargs: Any) -> Any:
        """`X:tensor -> Y` The inverse of `SpaceToBatch`."""
    def BernoulliJSD(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`P target -> loss` The Jensen-Shannon divergence between coins that land heads with `P` and with `target`."""
    def BitwiseAnd(self, inputs: Any = (), outputs: Any = None, *, broadcast: Any = False, axis: Any = -1, axis_str: Any = '', order: Any = 'NCHW', **kwargs: Any) -> Any:
        """`A:tensor B:tensor -> Y` The and, or, or exclusive or of the bits of two integer or bool tensors."""
    def BitwiseOr(self, inputs: Any = (), outputs: Any = None, *, broadcast: Any = False, axis: Any = -1, axis_str: Any = '', order: Any = 'NCHW', **kwargs: Any) -> Any:
        """`A:tensor B:tensor -> Y` The and, or, or exclusive or of the bits of two integer or bool tensors."""
    def BitwiseXor(self, inputs: Any = (), outputs: Any = None, *, broadcast: Any = False, axis: Any = -1, axis_str: Any = '', order: Any = 'NCHW', **kwargs: Any) -> Any:
        """`A:tensor B:tensor -> Y` The and, or, or exclusive or of the bits of two integer or bool tensors."""
    def BooleanMask(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor mask:any -> Y indices?` The rows of `X` where `mask` is true, and their int64 indices."""
    def BooleanMaskLengths(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`lengths:int mask:any -> kept` How many rows of each segment `BooleanMask` keeps."""
    def BooleanUnmask(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`pairs:tensor* -> Y` The inverse of `BooleanMask`, from vectors `mask, values, mask, values, ...`."""
    def BoxWithNMSLimit(self, inputs: Any = (), outputs: Any = None, *, legacy_plus_one: Any = True, score_thresh: Any = 0.05, nms: Any = 0.3, detections_per_im: Any = 100, soft_nms_enabled: Any = False, soft_nms_method: Any = 'linear', soft_nms_sigma: Any = 0.5, soft_nms_min_score_thres: Any = 0.001, rotated: Any = False, cls_agnostic_bbox_reg: Any = False, input_boxes_include_bg_cls: Any = True, output_classes_include_bg_cls: Any = True, **kwargs: Any) -> Any:
        """`scores boxes batch_splits:number? -> scores boxes classes batch_splits? keeps? keeps_size?` Each image's `detections_per_im` best boxes after suppression within each class."""
    def Broadcast(self, inputs: Any = (), outputs: Any = None, *, root: Any = 0, **kwargs: Any) -> Any:
        """`X:any* -> Y:tensor*` Every output is copy number `root`, where the copies are counted process by process."""
    def Bucketize(self, inputs: Any = (), outputs: Any = None, *, boundaries: Any = (), **kwargs: Any) -> Any:
        """`X:number -> buckets` For each value, how many of the rising `boundaries` lie below it, as int32."""
    def CTCGreedyDecoder(self, inputs: Any = (), outputs: Any = None, *, merge_repeated: Any = True, **kwargs: Any) -> Any:
        """`scores lengths:int? -> decoded_lengths ids` Each step's best class, for `scores` of shape `(time, batch, classes)`."""
    def Cast(self, inputs: Any = (), outputs: Any = None, *, to: Any = 1, from_type: Any = None, **kwargs: Any) -> Any:
        """`X:tensor -> Y` `X` as the type `to`. As strings, floats have six decimals."""
    def Cbrt(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` The cube root, of negative numbers too."""
    def Ceil(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` `X` rounded up."""
    def ChannelBackpropStats(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', **kwargs: Any) -> Any:
        """`X mean inv_std dY -> dscale dbias` The gradients of `SpatialBN`'s scale and bias, to be summed over several batches."""
    def ChannelShuffle(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', group: Any = 1, **kwargs: Any) -> Any:
        """`X:tensor -> Y` Interleaves the `group` groups of channels: the first of each, then the second, and so on."""
    def ChannelStats(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', **kwargs: Any) -> Any:
        """`X -> sums squares` Each channel's sum, and its sum of squares."""
    def CheckAtomicBool(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`flag:any -> is_set` Whether a flag is set, as a vector of one."""
    def CheckCounterDone(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`counter:any -> done` Whether a counter is at 0 or below."""
    def CheckOverflow(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`grads* -> overflow` Whether any input holds an infinity or a NaN, as a bool scalar."""
    def Checkpoint(self, inputs: Any = (), outputs: Any = None, *, db_type: Any = '', absolute_path: Any = False, db: Any = ..., strip_prefix: Any = '', blob_name_overrides: Any = (), chunk_size: Any = -1, options: Any = ..., every: Any = 1, **kwargs: Any) -> Any:
        """`iteration:sizes blobs:shape* ->` `Save` of all its inputs, whenever the first is a multiple of `every`."""
    def Clip(self, inputs: Any = (), outputs: Any = None, *, min: Any = ..., max: Any = ..., **kwargs: Any) -> Any:
        """`X -> Y` `X` held between `min` and `max`."""
    def ClipTensorByScaling(self, inputs: Any = (), outputs: Any = None, *, threshold: Any = ..., **kwargs: Any) -> Any:
        """`X norm:scalar factor:scalar? -> Y` `X * limit / norm` if `norm` is above the limit, which is `threshold` times any `factor`."""
    def CloneCommonWorld(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`world:any -> clone` The same processes. Operators start their transfers in net order, so one group serves all."""
    def CloseBlobsQueue(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`queue:any ->` Ends all waiting on a queue, now and later. The records in it can still be taken."""
    def Col2Im(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', kernel: Any = None, kernel_h: Any = None, kernel_w: Any = None, kernels: Any = (), stride: Any = 1, stride_h: Any = None, stride_w: Any = None, strides: Any = (), dilation: Any = 1, dilation_h: Any = None, dilation_w: Any = None, dilations: Any = (), pad: Any = 0, pad_t: Any = None, pad_l: Any = None, pad_b: Any = None, pad_r: Any = None, pads: Any = (), legacy_pad: Any = 0, **kwargs: Any) -> Any:
        """`columns like:shape -> Y` The transpose of `Im2Col`: adds each window's values into an image shaped as `like`."""
    def CollectAndDistributeFpnRpnProposals(self, inputs: Any = (), outputs: Any = None, *, legacy_plus_one: Any = True, roi_canonical_scale: Any = 224, roi_canonical_level: Any = 4, roi_max_level: Any = 5, roi_min_level: Any = 2, rpn_max_level: Any = 6, rpn_min_level: Any = 2, rpn_post_nms_topN: Any = 2000, **kwargs: Any) -> Any:
        """`inputs* -> outputs*` The output of `CollectRpnProposals`, and then those of `DistributeFpnProposals` on it."""
    def CollectRpnProposals(self, inputs: Any = (), outputs: Any = None, *, legacy_plus_one: Any = True, rpn_max_level: Any = 6, rpn_min_level: Any = 2, rpn_post_nms_topN: Any = 2000, **kwargs: Any) -> Any:
        """`inputs* -> rois` The `rpn_post_nms_topN` best regions of all levels and images, the best first."""
    def ColwiseMax(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` The largest element of each row, or of each column, in a batch of matrices."""
    def Concat(self, inputs: Any = (), outputs: Any = None, *, axis: Any = None, add_axis: Any = False, order: Any = 'NCHW', **kwargs: Any) -> Any:
        """`X:tensor* -> Y sizes?` The inputs joined along an axis, or stacked along a new one with `add_axis`."""
    def Conditional(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`condition:tensor A:any B:any -> Y` The rows of `A` for which `condition` holds, else those of `B`. No gradient flows back."""
    def ConditionalSetAtomicBool(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`flag:any condition:tensor ->` Sets a flag for good, if `condition` is true."""
    def ConstantFill(self, inputs: Any = (), outputs: Any = None, *, shape: Any = (), extra_shape: Any = (), input_as_shape: Any = False, value: Any = None, dtype: Any = None, **kwargs: Any) -> Any:
        """`like:shape? value:tensor? -> Y` A tensor of `value`, which is an argument or else an input of one element."""
    def Conv(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', kernel: Any = None, kernel_h: Any = None, kernel_w: Any = None, kernels: Any = (), stride: Any = 1, stride_h: Any = None, stride_w: Any = None, strides: Any = (), dilation: Any = 1, dilation_h: Any = None, dilation_w: Any = None, dilations: Any = (), pad: Any = 0, pad_t: Any = None, pad_l: Any = None, pad_b: Any = None, pad_r: Any = None, pads: Any = (), legacy_pad: Any = 0, group: Any = 1, no_bias: Any = False, no_gradient_to_input: Any = False, **kwargs: Any) -> Any:
        """`X W b? -> Y` Cross-correlation. `W` is `(out, in / group, *kernel)`, or `(out, *kernel, in / group)`."""
    def Conv1D(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', kernel: Any = None, kernel_h: Any = None, kernel_w: Any = None, kernels: Any = (), stride: Any = 1, stride_h: Any = None, stride_w: Any = None, strides: Any = (), dilation: Any = 1, dilation_h: Any = None, dilation_w: Any = None, dilations: Any = (), pad: Any = 0, pad_t: Any = None, pad_l: Any = None, pad_b: Any = None, pad_r: Any = None, pads: Any = (), legacy_pad: Any = 0, group: Any = 1, no_bias: Any = False, no_gradient_to_input: Any = False, **kwargs: Any) -> Any:
        """`X W b? -> Y` Cross-correlation. `W` is `(out, in / group, *kernel)`, or `(out, *kernel, in / group)`."""
    def Conv2D(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', kernel: Any = None, kernel_h: Any = None, kernel_w: Any = None, kernels: Any = (), stride: Any = 1, stride_h: Any = None, stride_w: Any = None, strides: Any = (), dilation: Any = 1, dilation_h: Any = None, dilation_w: Any = None, dilations: Any = (), pad: Any = 0, pad_t: Any = None, pad_l: Any = None, pad_b: Any = None, pad_r: Any = None, pads: Any = (), legacy_pad: Any = 0, group: Any = 1, no_bias: Any = False, no_gradient_to_input: Any = False, **kwargs: Any) -> Any:
        """`X W b? -> Y` Cross-correlation. `W` is `(out, in / group, *kernel)`, or `(out, *kernel, in / group)`."""
    def Conv3D(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', kernel: Any = None, kernel_h: Any = None, kernel_w: Any = None, kernels: Any = (), stride: Any = 1, stride_h: Any = None, stride_w: Any = None, strides: Any = (), dilation: Any = 1, dilation_h: Any = None, dilation_w: Any = None, dilations: Any = (), pad: Any = 0, pad_t: Any = None, pad_l: Any = None, pad_b: Any = None, pad_r: Any = None, pads: Any = (), legacy_pad: Any = 0, group: Any = 1, no_bias: Any = False, no_gradient_to_input: Any = False, **kwargs: Any) -> Any:
        """`X W b? -> Y` Cross-correlation. `W` is `(out, in / group, *kernel)`, or `(out, *kernel, in / group)`."""
    def ConvRelu(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', kernel: Any = None, kernel_h: Any = None, kernel_w: Any = None, kernels: Any = (), stride: Any = 1, stride_h: Any = None, stride_w: Any = None, strides: Any = (), dilation: Any = 1, dilation_h: Any = None, dilation_w: Any = None, dilations: Any = (), pad: Any = 0, pad_t: Any = None, pad_l: Any = None, pad_b: Any = None, pad_r: Any = None, pads: Any = (), legacy_pad: Any = 0, group: Any = 1, no_bias: Any = False, no_gradient_to_input: Any = False, **kwargs: Any) -> Any:
        """`X W b? -> Y` `Conv` and then `Relu`, as Caffe2's optimisers for inference write them."""
    def ConvTranspose(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', kernel: Any = None, kernel_h: Any = None, kernel_w: Any = None, kernels: Any = (), stride: Any = 1, stride_h: Any = None, stride_w: Any = None, strides: Any = (), dilation: Any = 1, dilation_h: Any = None, dilation_w: Any = None, dilations: Any = (), pad: Any = 0, pad_t: Any = None, pad_l: Any = None, pad_b: Any = None, pad_r: Any = None, pads: Any = (), legacy_pad: Any = 0, group: Any = 1, no_bias: Any = False, no_gradient_to_input: Any = False, adj: Any = 0, adj_h: Any = None, adj_w: Any = None, adjs: Any = (), **kwargs: Any) -> Any:
        """`X W b? -> Y` The transpose of `Conv`. `W` is `(in, out / group, *kernel)`, or channels last."""
    def Copy(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:any -> Y` `X`, on the operator's device."""
    def CopyCPUToGPU(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:any -> Y` `X`, on the operator's device."""
    def CopyFromCPUInput(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:any -> Y` `X`, on the operator's device."""
    def CopyGPUToCPU(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:any -> Y` `X`, on the CPU."""
    def CopyOnDeviceLike(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:any like:shape -> Y` `X`. Operators fetch their inputs from any device, so `like` has no effect."""
    def CopyRowsToTensor(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor indices:int row:tensor -> X` The matrix `X` with each of the rows `indices` replaced by the vector `row`."""
    def Cos(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` The cosine."""
    def Cosh(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` The hyperbolic cosine."""
    def CosineEmbeddingCriterion(self, inputs: Any = (), outputs: Any = None, *, margin: Any = 0.0, **kwargs: Any) -> Any:
        """`S label:int -> loss` For similarities `S`: `1 - S` where the label is 1, else `max(0, S - margin)`."""
    def CosineSimilarity(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`A B -> Y` The cosine of the angle between each row of `A` and of `B`. A row of zeros gives 0."""
    def CountDown(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`counter:any -> done` Takes 1 from a counter, and tells whether it had already reached 0."""
    def CountRuns(self, inputs: Any = (), outputs: Any = None, *, period: Any = ..., **kwargs: Any) -> Any:
        """`count:int -> count retained waits` Counts from 0 up to `period`, again and again, for gradients that are accumulated."""
    def CountUp(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`counter:any -> previous` Adds 1 to a counter, and gives the count from before."""
    def CountedLabels(self, inputs: Any = (), outputs: Any = None, *, ignore: Any = -1, **kwargs: Any) -> Any:
        """`X:shape label:int -> label weight` For `SoftmaxWithLoss`: a label that is `ignore` becomes 0 and weighs 0, and others weigh 1."""
    def CreateAtomicBool(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`-> flag` A flag that nets on several threads may share. It starts false."""
    def CreateBlobsQueue(self, inputs: Any = (), outputs: Any = None, *, capacity: Any = 1, num_blobs: Any = 1, **kwargs: Any) -> Any:
        """`-> queue` A queue with room for `capacity` records, each of `num_blobs` blobs."""
    def CreateCommonWorld(self, inputs: Any = (), outputs: Any = None, *, size: Any = ..., rank: Any = ..., timeout_ms: Any = 600000, **kwargs: Any) -> Any:
        """`handler:any -> world` Waits for `size` processes to meet at a store, and connects them through gloo."""
    def CreateCounter(self, inputs: Any = (), outputs: Any = None, *, init_count: Any = 0, **kwargs: Any) -> Any:
        """`-> counter` A counter that starts at `init_count`."""
    def CreateDB(self, inputs: Any = (), outputs: Any = None, *, db: Any = '', db_type: Any = 'leveldb', num_shards: Any = 1, shard_id: Any = 0, **kwargs: Any) -> Any:
        """`-> reader` A reader of the database `db`, or of every `num_shards`-th record from `shard_id`."""
    def CreateMutex(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`-> mutex` The first input of `AtomicIter`."""
    def CreateScope(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`-> scope:any` An empty scope, in which `Do` keeps its net's own blobs."""
    def CrossEntropy(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`P target -> Y` `-sum(target * log(P))` for each row of probabilities."""
    def Cube(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:number -> Y` `X * X * X`."""
    def DBExists(self, inputs: Any = (), outputs: Any = None, *, db_type: Any = '', absolute_path: Any = False, db_name: Any = ..., **kwargs: Any) -> Any:
        """`-> exists` Whether there is a database of `db_type` at `db_name`, as a bool scalar."""
    def DataCouple(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`blobs:any* -> blobs*` Its first inputs, unchanged. It orders operators, which here run in their order anyway."""
    def DecayAdagrad(self, inputs: Any = (), outputs: Any = None, *, beta1: Any = 0.9, epsilon: Any = 1e-05, weight_decay: Any = 0.0, bias_correction_first: Any = True, **kwargs: Any) -> Any:
        """`param first second grad lr:scalar iteration:int -> param first second` Adagrad with momentum: adds `lr * (first / (sqrt(second) + epsilon) + weight_decay * param)`."""
    def DenseVectorToIdList(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:number -> lengths ids` For each row of a matrix, the columns that are not zero."""
    def DepthConcat(self, inputs: Any = (), outputs: Any = None, *, axis: Any = None, add_axis: Any = False, order: Any = 'NCHW', **kwargs: Any) -> Any:
        """`X:tensor* -> Y sizes?` The inputs joined along an axis, or stacked along a new one with `add_axis`."""
    def DepthSplit(self, inputs: Any = (), outputs: Any = None, *, axis: Any = None, add_axis: Any = False, order: Any = 'NCHW', split: Any = (), **kwargs: Any) -> Any:
        """`X:tensor sizes:sizes? -> Y*` `X` cut along an axis into the sizes in `split` or the second input, or else equally."""
    def DequeueBlobs(self, inputs: Any = (), outputs: Any = None, *, timeout_secs: Any = 0.0, **kwargs: Any) -> Any:
        """`queue:any -> X*` Takes a queue's oldest record. It waits for one, for at most `timeout_secs` if given."""
    def Devoxelize(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`features site_of_point:int -> Y` For each point the row of `features` that it lies in, or zeros if it has -1."""
    def DiagonalFill(self, inputs: Any = (), outputs: Any = None, *, shape: Any = (), extra_shape: Any = (), input_as_shape: Any = False, value: Any = None, dtype: Any = None, **kwargs: Any) -> Any:
        """`like:shape? -> Y` Zeros, with `value` on the diagonal. In a tall matrix it skips a row and starts again."""
    def DistributeFpnProposals(self, inputs: Any = (), outputs: Any = None, *, legacy_plus_one: Any = True, roi_canonical_scale: Any = 224, roi_canonical_level: Any = 4, roi_max_level: Any = 5, roi_min_level: Any = 2, **kwargs: Any) -> Any:
        """`rois -> outputs*` The regions that belong to each level by their size, and then where each one went."""
    def Div(self, inputs: Any = (), outputs: Any = None, *, broadcast: Any = False, axis: Any = -1, axis_str: Any = '', order: Any = 'NCHW', **kwargs: Any) -> Any:
        """`A:number B:number -> Y` `A / B`. Integers round towards zero."""
    def Do(self, inputs: Any = (), outputs: Any = None, *, has_tape: Any = False, net: Any = ..., inner_blobs: Any = (), outer_blobs_idx: Any = (), copy_external_blobs: Any = False, reuse_workspace: Any = False, **kwargs: Any) -> Any:
        """`inputs:any* -> outputs:any*` Runs `net` among blobs of its own, which it keeps in the scope that is its last input."""
    def DotProduct(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`A B -> Y` The dot product of each row of `A` with that of `B`."""
    def DotProductWithPadding(self, inputs: Any = (), outputs: Any = None, *, pad_value: Any = 0.0, replicate: Any = False, **kwargs: Any) -> Any:
        """`A B -> Y` `DotProduct`, with the shorter rows filled up with `pad_value`, or repeated (`replicate`)."""
    def Dropout(self, inputs: Any = (), outputs: Any = None, *, ratio: Any = 0.5, is_test: Any = False, **kwargs: Any) -> Any:
        """`X -> Y mask?` Zeroes a share `ratio` of `X` and divides the rest by `1 - ratio`; a copy with `is_test`."""
    def EQ(self, inputs: Any = (), outputs: Any = None, *, broadcast: Any = False, axis: Any = -1, axis_str: Any = '', order: Any = 'NCHW', **kwargs: Any) -> Any:
        """`A:tensor B:tensor -> Y` `A == B`, `A != B`, `A < B`, `A <= B`, `A > B` or `A >= B`, as bool."""
    def ElementwiseLinear(self, inputs: Any = (), outputs: Any = None, *, axis: Any = 1, **kwargs: Any) -> Any:
        """`X w b -> Y` `X * w + b`, with one of each per feature once `X` is flattened from `axis` on."""
    def Elu(self, inputs: Any = (), outputs: Any = None, *, alpha: Any = 1.0, **kwargs: Any) -> Any:
        """`X -> Y` `X` where it is positive, else `alpha * (exp(X) - 1)`."""
    def EnforceFinite(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor ->` Stops the net if an element is NaN or infinite."""
    def EnqueueBlobs(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`queue:any X:any* -> X*` Adds copies of blobs to a queue as one record. It waits for room, and fails if closed."""
    def EnsureCPUOutput(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:any -> Y` `X`, on the CPU."""
    def EnsureClipped(self, inputs: Any = (), outputs: Any = None, *, skip_repeats: Any = False, min: Any = ..., max: Any = ..., **kwargs: Any) -> Any:
        """`param indices:int? grad:shape? -> param` Clips a parameter, or the listed rows of it, to between `min` and `max`."""
    def EnsureDense(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:any -> Y` `X`, on the operator's device."""
    def Erf(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` The error function."""
    def Exp(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` `e ** X`."""
    def Expand(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor shape:sizes -> Y` `X` broadcast against `shape` by numpy's rules. -1 keeps a size."""
    def ExpandDims(self, inputs: Any = (), outputs: Any = None, *, dims: Any = ..., **kwargs: Any) -> Any:
        """`X:tensor -> Y` `X` with new axes of size 1, at the positions `dims` of the result."""
    def ExpectShape(self, inputs: Any = (), outputs: Any = None, *, shape: Any = None, dtype: Any = ..., names: Any = (), smallest: Any = (), largest: Any = (), no_test_mode: Any = '', **kwargs: Any) -> Any:
        """`X:tensor -> Y` `X`, which must have this `shape` and `dtype`. A size of -1 may vary."""
    def ExpectTrue(self, inputs: Any = (), outputs: Any = None, *, messages: Any = ..., **kwargs: Any) -> Any:
        """`X:tensor conditions:settings* -> Y` `X`, provided that each of the conditions holds. `messages` say what they are."""
    def FC(self, inputs: Any = (), outputs: Any = None, *, axis: Any = 1, axis_w: Any = 1, **kwargs: Any) -> Any:
        """`X W b -> Y` `Y = X @ W.T + b`, with `X` flattened from `axis` on and `W` from `axis_w` on."""
    def FCTransposed(self, inputs: Any = (), outputs: Any = None, *, axis: Any = 1, axis_w: Any = 1, **kwargs: Any) -> Any:
        """`X W b -> Y` `FC` with the weights stored the other way round: `Y = X @ W + b`."""
    def FP16MomentumSGDUpdate(self, inputs: Any = (), outputs: Any = None, *, momentum: Any = 0.0, nesterov: Any = False, weight_decay: Any = 0.0, **kwargs: Any) -> Any:
        """`grad moment lr:scalar param -> step moment param` `MomentumSGDUpdate` that first adds `weight_decay * param` to the gradient."""
    def FP32MomentumSGDUpdate(self, inputs: Any = (), outputs: Any = None, *, momentum: Any = 0.0, nesterov: Any = False, weight_decay: Any = 0.0, **kwargs: Any) -> Any:
        """`grad moment lr:scalar param -> step moment param` `MomentumSGDUpdate` that first adds `weight_decay * param` to the gradient."""
    def Fail(self, inputs: Any = (), outputs: Any = None, *, message: Any = 'the net asked to stop here.', **kwargs: Any) -> Any:
        """`->` Stops the net, with `message`."""
    def FeedBlob(self, inputs: Any = (), outputs: Any = None, *, value: Any = ..., **kwargs: Any) -> Any:
        """`-> blob` The string `value`."""
    def FileStoreHandlerCreate(self, inputs: Any = (), outputs: Any = None, *, path: Any = ..., prefix: Any = '', **kwargs: Any) -> Any:
        """`-> handler` A meeting place in the shared folder `path`. Each run needs a `prefix` of its own."""
    def Find(self, inputs: Any = (), outputs: Any = None, *, missing_value: Any = -1, **kwargs: Any) -> Any:
        """`keys:int queries:int -> positions` Where in the flattened `keys` each query occurs last, or `missing_value`."""
    def FindDuplicateElements(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:any -> indices` The int64 indices of the numbers or strings in a vector that equal an earlier one."""
    def Flatten(self, inputs: Any = (), outputs: Any = None, *, axis: Any = 1, **kwargs: Any) -> Any:
        """`X:tensor -> Y` `X` as a matrix whose columns are all axes from `axis` on."""
    def FlattenToVec(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor -> Y` `X` as a vector."""
    def FlexibleTopK(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:number k:int -> values indices` The largest values along the last axis, with a `k` for each row, joined into a vector."""
    def Float16ConstantFill(self, inputs: Any = (), outputs: Any = None, *, shape: Any = (), extra_shape: Any = (), input_as_shape: Any = False, value: Any = None, dtype: Any = 12, **kwargs: Any) -> Any:
        """`like:shape? -> Y` A float16 tensor of `value`."""
    def Float16SparseNormalize(self, inputs: Any = (), outputs: Any = None, *, skip_repeats: Any = False, use_max_norm: Any = True, norm: Any = 1.0, **kwargs: Any) -> Any:
        """`param indices:int grad:shape? -> param` Scales the listed rows to the 2-norm `norm`: with `use_max_norm`, only the longer ones."""
    def Float16UniformFill(self, inputs: Any = (), outputs: Any = None, *, shape: Any = (), extra_shape: Any = (), input_as_shape: Any = False, min: Any = 0.0, max: Any = 1.0, **kwargs: Any) -> Any:
        """`like:shape? min:scalar? max:scalar? -> Y` Uniform float16 values between `min` and `max`, which are arguments or else inputs."""
    def FloatToFused2BitFakeRowwiseQuantized(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> fused` Quantises each row to 4 or 2 bits, but stores it in the fused 8-bit format."""
    def FloatToFused2BitRowwiseQuantized(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> fused` Quantises each row between its extremes, into uint8: its codes, then its scale and bias."""
    def FloatToFused4BitFakeRowwiseQuantized(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> fused` Quantises each row to 4 or 2 bits, but stores it in the fused 8-bit format."""
    def FloatToFused4BitRowwiseQuantized(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> fused` Quantises each row between its extremes, into uint8: its codes, then its scale and bias."""
    def FloatToFused8BitRowwiseQuantized(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> fused` Quantises each row between its extremes, into uint8: its codes, then its scale and bias."""
    def FloatToFused8BitRowwiseQuantizedHalfScaleBias(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> fused` Quantises each row between its extremes, into uint8: its codes, then its scale and bias."""
    def FloatToHalf(self, inputs: Any = (), outputs: Any = None, *, clip: Any = False, **kwargs: Any) -> Any:
        """`X -> Y` `X` as float16. With `clip`, values too large for it become its largest."""
    def FloatToRowwiseQuantized8Bits(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> codes scale_bias` Quantises each row of a matrix to uint8, with its scale and bias in a tensor of their own."""
    def Floor(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` `X` rounded down."""
    def FollowAlias(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:any old:any -> Y` What the blob `old` holds once its `Alias` is `X`."""
    def Free(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:shape* -> Y*` Lets go of blobs' values. Its outputs are its inputs."""
    def Ftrl(self, inputs: Any = (), outputs: Any = None, *, alpha: Any = 0.005, beta: Any = 1.0, lambda1: Any = 0.001, lambda2: Any = 0.001, **kwargs: Any) -> Any:
        """`param state grad alpha:scalar? -> param state` FTRL-Proximal, with the L1 penalty `lambda1` and the L2 penalty `lambda2`."""
    def Fused2BitRowwiseQuantizedToFloat(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`fused:tensor -> Y` The float32 or float16 values of fused quantised rows."""
    def Fused2BitRowwiseQuantizedToHalf(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`fused:tensor -> Y` The float32 or float16 values of fused quantised rows."""
    def Fused4BitRowwiseQuantizedToFloat(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`fused:tensor -> Y` The float32 or float16 values of fused quantised rows."""
    def Fused4BitRowwiseQuantizedToHalf(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`fused:tensor -> Y` The float32 or float16 values of fused quantised rows."""
    def Fused8BitRowwiseQuantizedHalfScaleBiasToFloat(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`fused:tensor -> Y` The float32 or float16 values of fused quantised rows."""
    def Fused8BitRowwiseQuantizedHalfScaleBiasToHalfFloat(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`fused:tensor -> Y` The float32 or float16 values of fused quantised rows."""
    def Fused8BitRowwiseQuantizedToFloat(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`fused:tensor -> Y` The float32 or float16 values of fused quantised rows."""
    def Fused8BitRowwiseQuantizedToHalfFloat(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`fused:tensor -> Y` The float32 or float16 values of fused quantised rows."""
    def FusedConv(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', kernel: Any = None, kernel_h: Any = None, kernel_w: Any = None, kernels: Any = (), stride: Any = 1, stride_h: Any = None, stride_w: Any = None, strides: Any = (), dilation: Any = 1, dilation_h: Any = None, dilation_w: Any = None, dilations: Any = (), pad: Any = 0, pad_t: Any = None, pad_l: Any = None, pad_b: Any = None, pad_r: Any = None, pads: Any = (), legacy_pad: Any = 0, group: Any = 1, no_bias: Any = False, no_gradient_to_input: Any = False, kernel_shape: Any = (), auto_pad: Any = 'NOTSET', activation: Any = None, activation_params: Any = (), **kwargs: Any) -> Any:
        """`X W B? Z? -> Y` `activation(Conv(X, W) + B + Z)`. An empty name leaves out `B` and keeps `Z`."""
    def GE(self, inputs: Any = (), outputs: Any = None, *, broadcast: Any = False, axis: Any = -1, axis_str: Any = '', order: Any = 'NCHW', **kwargs: Any) -> Any:
        """`A:tensor B:tensor -> Y` `A == B`, `A != B`, `A < B`, `A <= B`, `A > B` or `A >= B`, as bool."""
    def GFtrl(self, inputs: Any = (), outputs: Any = None, *, alpha: Any = 0.005, beta: Any = 1.0, lambda1: Any = 0.001, lambda2: Any = 0.001, **kwargs: Any) -> Any:
        """`param state grad alpha:scalar? -> param state` `Ftrl` with a group lasso, in which each column goes to 0 as a whole."""
    def GRUUnit(self, inputs: Any = (), outputs: Any = None, *, drop_states: Any = False, sequence_lengths: Any = True, **kwargs: Any) -> Any:
        """`h_prev gates lengths:int? t:int -> h` The new state, from gates in the order reset, update, candidate."""
    def GT(self, inputs: Any = (), outputs: Any = None, *, broadcast: Any = False, axis: Any = -1, axis_str: Any = '', order: Any = 'NCHW', **kwargs: Any) -> Any:
        """`A:tensor B:tensor -> Y` `A == B`, `A != B`, `A < B`, `A <= B`, `A > B` or `A >= B`, as bool."""
    def Gather(self, inputs: Any = (), outputs: Any = None, *, axis: Any = 0, match_outer: Any = False, dense_gradient: Any = False, from_end: Any = True, **kwargs: Any) -> Any:
        """`X:tensor indices:int -> Y` The slices of `X` at `indices` along `axis`. Along axis 0 its gradient is sparse."""
    def GatherByKey(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`keys:int shards:tensor* -> Y` The inverse of `Partition`: the shards' rows, back in the order of `keys`."""
    def GatherFused8BitRowwise(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor indices:int -> Y` The values of the rows `indices` of a fused 8-bit table."""
    def GatherPadding(self, inputs: Any = (), outputs: Any = None, *, padding_width: Any = 1, end_padding_width: Any = -1, **kwargs: Any) -> Any:
        """`X:number lengths:int? -> start end?` The sums of the rows of padding before and after the segments; with one output, of both."""
    def GatherRanges(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor ranges:int -> Y lengths` The ranges `start, length` of a vector, joined, and the int32 total for each example."""
    def GatherRangesToDense(self, inputs: Any = (), outputs: Any = None, *, lengths: Any = ..., **kwargs: Any) -> Any:
        """`X:tensor ranges:int keys:int? -> Y*` For each column of `ranges`, a matrix whose rows are those ranges of the vector `X`."""
    def GatherSites(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', spatial_shape: Any = ..., **kwargs: Any) -> Any:
        """`dense coords:int -> features` The channels of a dense grid at each of `coords`."""
    def GaussianFill(self, inputs: Any = (), outputs: Any = None, *, shape: Any = (), extra_shape: Any = (), input_as_shape: Any = False, mean: Any = 0.0, std: Any = 1.0, **kwargs: Any) -> Any:
        """`like:shape? -> Y` Normal values."""
    def Gelu(self, inputs: Any = (), outputs: Any = None, *, fast_gelu: Any = False, **kwargs: Any) -> Any:
        """`X -> Y` `X` times the normal distribution function of `X`, approximated by tanh with `fast_gelu`."""
    def GenerateProposals(self, inputs: Any = (), outputs: Any = None, *, legacy_plus_one: Any = True, angle_bound_on: Any = True, angle_bound_lo: Any = -90, angle_bound_hi: Any = 90, clip_angle_thresh: Any = 1.0, spatial_scale: Any = 0.0625, pre_nms_topN: Any = 6000, post_nms_topN: Any = 300, nms_thresh: Any = 0.7, min_size: Any = 16.0, **kwargs: Any) -> Any:
        """`scores deltas im_info anchors -> rois probs` Each image's best boxes, as rows `(image, *box)`, and their scores."""
    def GenerateProposalsCPP(self, inputs: Any = (), outputs: Any = None, *, legacy_plus_one: Any = True, angle_bound_on: Any = True, angle_bound_lo: Any = -90, angle_bound_hi: Any = 90, clip_angle_thresh: Any = 1.0, spatial_scale: Any = 0.0625, pre_nms_topN: Any = 6000, post_nms_topN: Any = 300, nms_thresh: Any = 0.7, min_size: Any = 16.0, **kwargs: Any) -> Any:
        """`scores deltas im_info anchors -> rois probs` Each image's best boxes, as rows `(image, *box)`, and their scores."""
    def GetAllBlobNames(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`-> names` The names of the workspace's blobs, in order."""
    def GivenTensorBoolFill(self, inputs: Any = (), outputs: Any = None, *, shape: Any = (), extra_shape: Any = (), input_as_shape: Any = False, values: Any = (), dtype: Any = None, exact: Any = None, checksum: Any = None, **kwargs: Any) -> Any:
        """`like:shape? -> Y` The tensor whose elements are `values`."""
    def GivenTensorByteStringToUInt8Fill(self, inputs: Any = (), outputs: Any = None, *, shape: Any = (), extra_shape: Any = (), input_as_shape: Any = False, values: Any = (), **kwargs: Any) -> Any:
        """`like:shape? -> Y` The uint8 tensor whose elements are the bytes of the one string in `values`."""
    def GivenTensorDoubleFill(self, inputs: Any = (), outputs: Any = None, *, shape: Any = (), extra_shape: Any = (), input_as_shape: Any = False, values: Any = (), dtype: Any = None, exact: Any = None, checksum: Any = None, **kwargs: Any) -> Any:
        """`like:shape? -> Y` The tensor whose elements are `values`."""
    def GivenTensorFill(self, inputs: Any = (), outputs: Any = None, *, shape: Any = (), extra_shape: Any = (), input_as_shape: Any = False, values: Any = (), dtype: Any = None, exact: Any = None, checksum: Any = None, **kwargs: Any) -> Any:
        """`like:shape? -> Y` The tensor whose elements are `values`."""
    def GivenTensorInt16Fill(self, inputs: Any = (), outputs: Any = None, *, shape: Any = (), extra_shape: Any = (), input_as_shape: Any = False, values: Any = (), dtype: Any = None, exact: Any = None, checksum: Any = None, **kwargs: Any) -> Any:
        """`like:shape? -> Y` The tensor whose elements are `values`."""
    def GivenTensorInt64Fill(self, inputs: Any = (), outputs: Any = None, *, shape: Any = (), extra_shape: Any = (), input_as_shape: Any = False, values: Any = (), dtype: Any = None, exact: Any = None, checksum: Any = None, **kwargs: Any) -> Any:
        """`like:shape? -> Y` The tensor whose elements are `values`."""
    def GivenTensorIntFill(self, inputs: Any = (), outputs: Any = None, *, shape: Any = (), extra_shape: Any = (), input_as_shape: Any = False, values: Any = (), dtype: Any = None, exact: Any = None, checksum: Any = None, **kwargs: Any) -> Any:
        """`like:shape? -> Y` The tensor whose elements are `values`."""
    def GivenTensorStringFill(self, inputs: Any = (), outputs: Any = None, *, shape: Any = (), extra_shape: Any = (), input_as_shape: Any = False, values: Any = (), dtype: Any = 4, exact: Any = None, checksum: Any = None, **kwargs: Any) -> Any:
        """`like:shape? -> Y` The tensor of strings whose elements are `values`."""
    def Glu(self, inputs: Any = (), outputs: Any = None, *, dim: Any = -1, **kwargs: Any) -> Any:
        """`X -> Y` The first half of `X` along the axis `dim`, times the sigmoid of the second half."""
    def GroupNorm(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', epsilon: Any = 1e-05, group: Any = 32, **kwargs: Any) -> Any:
        """`X scale bias -> Y mean? inv_std?` `InstanceNorm` with the statistics taken over each of `group` runs of channels."""
    def GroupSpatialSoftmax(self, inputs: Any = (), outputs: Any = None, *, num_classes: Any = 81, **kwargs: Any) -> Any:
        """`X -> Y` The softmax over each run of `num_classes` channels, at each pixel of NCHW scores."""
    def HalfFloatToFused8BitRowwiseQuantized(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> fused` Quantises each row between its extremes, into uint8: its codes, then its scale and bias."""
    def HalfFloatToFused8BitRowwiseQuantizedHalfScaleBias(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> fused` Quantises each row between its extremes, into uint8: its codes, then its scale and bias."""
    def HalfToFloat(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` `X` as float32."""
    def HalfToFused2BitFakeRowwiseQuantized(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> fused` Quantises each row to 4 or 2 bits, but stores it in the fused 8-bit format."""
    def HalfToFused2BitRowwiseQuantized(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> fused` Quantises each row between its extremes, into uint8: its codes, then its scale and bias."""
    def HalfToFused4BitFakeRowwiseQuantized(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> fused` Quantises each row to 4 or 2 bits, but stores it in the fused 8-bit format."""
    def HalfToFused4BitRowwiseQuantized(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> fused` Quantises each row between its extremes, into uint8: its codes, then its scale and bias."""
    def HardSigmoid(self, inputs: Any = (), outputs: Any = None, *, alpha: Any = 0.2, beta: Any = 0.5, **kwargs: Any) -> Any:
        """`X -> Y` `alpha * X + beta`, held between 0 and 1."""
    def HasElements(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:shape* -> Y` Whether any input has an element, as a bool scalar."""
    def HasScope(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`scope:any -> Y` Whether a scope holds a run of `Do` that its gradient has not yet taken."""
    def HeatmapMaxKeypoint(self, inputs: Any = (), outputs: Any = None, *, should_output_softmax: Any = False, **kwargs: Any) -> Any:
        """`heatmaps boxes -> keypoints` The peak of each square map of `(N, K, S, S)`, in the image that its box lies in."""
    def Histogram(self, inputs: Any = (), outputs: Any = None, *, bin_edges: Any = ..., **kwargs: Any) -> Any:
        """`X* -> counts` How many of the inputs' values lie from each of `bin_edges` up to the next."""
    def If(self, inputs: Any = (), outputs: Any = None, *, has_tape: Any = False, then_net: Any = ..., else_net: Any = None, **kwargs: Any) -> Any:
        """`inputs:any* -> outputs:any?*` Runs `then_net` if the one bool in its first input is true, and otherwise `else_net`."""
    def Im2Col(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', kernel: Any = None, kernel_h: Any = None, kernel_w: Any = None, kernels: Any = (), stride: Any = 1, stride_h: Any = None, stride_w: Any = None, strides: Any = (), dilation: Any = 1, dilation_h: Any = None, dilation_w: Any = None, dilations: Any = (), pad: Any = 0, pad_t: Any = None, pad_l: Any = None, pad_b: Any = None, pad_r: Any = None, pads: Any = (), legacy_pad: Any = 0, **kwargs: Any) -> Any:
        """`X -> Y` An image with one pixel per window of `X`, whose channels are that window's values."""
    def ImageInput(self, inputs: Any = (), outputs: Any = None, *, db: Any = '', db_type: Any = 'leveldb', num_shards: Any = 1, shard_id: Any = 0, batch_size: Any = 0, no_prefetch: Any = False, crop: Any = ..., is_test: Any = False, scale: Any = -1, minsize: Any = -1, warp: Any = False, random_scale: Any = (-1, -1), scale_jitter_type: Any = 0, mirror: Any = False, color: Any = 1, color_jitter: Any = False, img_saturation: Any = 0.4, img_brightness: Any = 0.4, img_contrast: Any = 0.4, color_lighting: Any = False, color_lighting_std: Any = 0.1, mean: Any = 0.0, std: Any = 1.0, mean_per_channel: Any = (), std_per_channel: Any = (), bounding_ymin: Any = -1, bounding_xmin: Any = -1, bounding_height: Any = -1, bounding_width: Any = -1, label_type: Any = 0, num_labels: Any = 0, output_sizes: Any = (), use_caffe_datum: Any = False, use_gpu_transform: Any = False, output_type: Any = 1, **kwargs: Any) -> Any:
        """`reader:any? -> images labels*` The next `batch_size` images, decoded, scaled, cropped, mirrored and normalised, and labels."""
    def InstanceNorm(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', epsilon: Any = 1e-05, **kwargs: Any) -> Any:
        """`X scale bias -> Y mean? inv_std?` Standardises each channel of each example, then applies the channel's `scale` and `bias`."""
    def IntegralImage(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` For NCHW images, the sum of all that lies above and to the left of each pixel corner."""
    def IsEmpty(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:shape -> Y` Whether `X` has no elements, as a bool scalar."""
    def IsMemberOf(self, inputs: Any = (), outputs: Any = None, *, value: Any = (), **kwargs: Any) -> Any:
        """`X:any -> Y` Whether each element, an integer or a string, is in the list `value`."""
    def IsNaN(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor -> Y` 1 where `X` is NaN, else 0, as uint8."""
    def Iter(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`mutex:any? iteration:int -> next` Adds 1 to a counter. Without an input, the counter is the output, which starts at 0."""
    def L1Distance(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`A B -> Y` The sum of absolute differences between each row of `A` and of `B`."""
    def LC(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', kernel: Any = None, kernel_h: Any = None, kernel_w: Any = None, kernels: Any = (), stride: Any = 1, stride_h: Any = None, stride_w: Any = None, strides: Any = (), dilation: Any = 1, dilation_h: Any = None, dilation_w: Any = None, dilations: Any = (), pad: Any = 0, pad_t: Any = None, pad_l: Any = None, pad_b: Any = None, pad_r: Any = None, pads: Any = (), legacy_pad: Any = 0, group: Any = 1, no_bias: Any = False, no_gradient_to_input: Any = False, **kwargs: Any) -> Any:
        """`X W b? -> Y` A locally connected layer: `Conv` with separate filters and biases at each output position."""
    def LC1D(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', kernel: Any = None, kernel_h: Any = None, kernel_w: Any = None, kernels: Any = (), stride: Any = 1, stride_h: Any = None, stride_w: Any = None, strides: Any = (), dilation: Any = 1, dilation_h: Any = None, dilation_w: Any = None, dilations: Any = (), pad: Any = 0, pad_t: Any = None, pad_l: Any = None, pad_b: Any = None, pad_r: Any = None, pads: Any = (), legacy_pad: Any = 0, group: Any = 1, no_bias: Any = False, no_gradient_to_input: Any = False, **kwargs: Any) -> Any:
        """`X W b? -> Y` A locally connected layer: `Conv` with separate filters and biases at each output position."""
    def LC2D(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', kernel: Any = None, kernel_h: Any = None, kernel_w: Any = None, kernels: Any = (), stride: Any = 1, stride_h: Any = None, stride_w: Any = None, strides: Any = (), dilation: Any = 1, dilation_h: Any = None, dilation_w: Any = None, dilations: Any = (), pad: Any = 0, pad_t: Any = None, pad_l: Any = None, pad_b: Any = None, pad_r: Any = None, pads: Any = (), legacy_pad: Any = 0, group: Any = 1, no_bias: Any = False, no_gradient_to_input: Any = False, **kwargs: Any) -> Any:
        """`X W b? -> Y` A locally connected layer: `Conv` with separate filters and biases at each output position."""
    def LC3D(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', kernel: Any = None, kernel_h: Any = None, kernel_w: Any = None, kernels: Any = (), stride: Any = 1, stride_h: Any = None, stride_w: Any = None, strides: Any = (), dilation: Any = 1, dilation_h: Any = None, dilation_w: Any = None, dilations: Any = (), pad: Any = 0, pad_t: Any = None, pad_l: Any = None, pad_b: Any = None, pad_r: Any = None, pads: Any = (), legacy_pad: Any = 0, group: Any = 1, no_bias: Any = False, no_gradient_to_input: Any = False, **kwargs: Any) -> Any:
        """`X W b? -> Y` A locally connected layer: `Conv` with separate filters and biases at each output position."""
    def LE(self, inputs: Any = (), outputs: Any = None, *, broadcast: Any = False, axis: Any = -1, axis_str: Any = '', order: Any = 'NCHW', **kwargs: Any) -> Any:
        """`A:tensor B:tensor -> Y` `A == B`, `A != B`, `A < B`, `A <= B`, `A > B` or `A >= B`, as bool."""
    def LRN(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', size: Any = ..., alpha: Any = 0.0, beta: Any = 0.0, bias: Any = 1.0, **kwargs: Any) -> Any:
        """`X -> Y scale?` `Y = X * scale ** -beta`, with `scale = bias + alpha / size * sum(X ** 2)` over channels."""
    def LSTMUnit(self, inputs: Any = (), outputs: Any = None, *, drop_states: Any = False, sequence_lengths: Any = True, forget_bias: Any = 0.0, **kwargs: Any) -> Any:
        """`h_prev c_prev gates lengths:int? t:int -> h c` The new states, from gates in the order input, forget, output, candidate."""
    def LT(self, inputs: Any = (), outputs: Any = None, *, broadcast: Any = False, axis: Any = -1, axis_str: Any = '', order: Any = 'NCHW', **kwargs: Any) -> Any:
        """`A:tensor B:tensor -> Y` `A == B`, `A != B`, `A < B`, `A <= B`, `A > B` or `A >= B`, as bool."""
    def LabelCrossEntropy(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`P label:tensor -> Y` `-log(P[i, label[i]])` for each row of probabilities."""
    def Lars(self, inputs: Any = (), outputs: Any = None, *, offset: Any = 0.5, lr_min: Any = 0.02, **kwargs: Any) -> Any:
        """`param grad weight_decay:scalar trust:scalar lr_max:scalar -> factor` A layer's own factor for the rate: `trust / (|grad| / |param| + weight_decay + offset)`."""
    def LayerNorm(self, inputs: Any = (), outputs: Any = None, *, axis: Any = 1, epsilon: Any = 1e-05, elementwise_affine: Any = False, **kwargs: Any) -> Any:
        """`X scale? bias? -> Y mean? std?` Standardises `X` over the axes from `axis` on. `std` is `sqrt(variance + epsilon)`."""
    def LeakyRelu(self, inputs: Any = (), outputs: Any = None, *, alpha: Any = 0.01, **kwargs: Any) -> Any:
        """`X -> Y` `X` where it is positive, else `alpha * X`."""
    def LearningRate(self, inputs: Any = (), outputs: Any = None, *, base_lr: Any = ..., policy: Any = ..., gamma: Any = 0.0, stepsize: Any = 0, power: Any = 0.0, max_iter: Any = 0, num_iter: Any = 0, warmup_iter: Any = 0, start_multiplier: Any = 0.0, end_multiplier: Any = 0.0, multiplier: Any = 0.5, multiplier_1: Any = None, multiplier_2: Any = None, num_iter_1: Any = 0, num_iter_2: Any = 0, m1: Any = 0.5, m2: Any = 0.5, m3: Any = 0.5, n1: Any = 0, n2: Any = 0, start_warmup_multiplier: Any = 0.1, constant_warmup_num_iter: Any = 10000000, linear_warmup_num_iter: Any = 10000000, active_period: Any = 0, inactive_period: Any = 0, active_first: Any = True, max_lr: Any = None, min_lr: Any = 0.1, decay: Any = 1.0, period: Any = 50, t_mult: Any = 1.0, lr_shrink: Any = 0.99, sub_policy_num_iters: Any = (), lr_scale: Any = 1.0, cyclical_max_lr: Any = 0.05, cyclical_step_size: Any = 1000000, cyclical_decay: Any = 1.0, cosine_min_lr: Any = 0.1, cosine_max_lr: Any = 0.5, cosine_period: Any = 50, cosine_t_mult: Any = 1.0, cosine_lr_shrink: Any = 0.99, **kwargs: Any) -> Any:
        """`iteration:int -> lr` `base_lr` times a multiplier that `policy` works out from the iteration `t`."""
    def LearningRateAdaption(self, inputs: Any = (), outputs: Any = None, *, lr_alpha: Any = 0.01, normalized_lr_adaption: Any = True, **kwargs: Any) -> Any:
        """`lr:scalar grad direction -> lr` `lr * (1 - lr_alpha * cosine)`, of the angle between `grad` and `direction`."""
    def LengthsGather(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor lengths:int indices:int -> Y` The rows of the segments `indices`, one segment after another."""
    def LengthsMax(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X lengths:int -> Y` The sum, mean or maximum of each segment of rows. An empty segment gives zeros."""
    def LengthsMean(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X lengths:int -> Y` The sum, mean or maximum of each segment of rows. An empty segment gives zeros."""
    def LengthsPad(self, inputs: Any = (), outputs: Any = None, *, target_length: Any = ..., padding_value: Any = -1.0, **kwargs: Any) -> Any:
        """`X:number lengths:int -> Y` `X` with each segment filled up to `target_length` rows with `padding_value`."""
    def LengthsPartition(self, inputs: Any = (), outputs: Any = None, *, pack_first_input: Any = False, **kwargs: Any) -> Any:
        """`lengths:int tensors:tensor* -> shards*` `Partition` of segments: each shard begins with its own lengths."""
    def LengthsRangeFill(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`lengths:int -> Y` 0 to `length - 1` for each of the lengths in turn, as int32."""
    def LengthsSplit(self, inputs: Any = (), outputs: Any = None, *, n_split: Any = None, **kwargs: Any) -> Any:
        """`lengths:int n_split:sizes? -> parts` Each length divided into `n_split` nearly equal ones, the longer first."""
    def LengthsSum(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X lengths:int -> Y` The sum, mean or maximum of each segment of rows. An empty segment gives zeros."""
    def LengthsTile(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor lengths:int -> Y` Each row of `X`, repeated as often as `lengths` says."""
    def LengthsToOffsets(self, inputs: Any = (), outputs: Any = None, *, include_last_offset: Any = False, **kwargs: Any) -> Any:
        """`lengths:int -> offsets` Where each segment starts, as int32; with `include_last_offset`, also where the last ends."""
    def LengthsToRanges(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`lengths:int -> ranges` An int32 row `start, length` for each segment."""
    def LengthsToSegmentIds(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`lengths:int -> segment_ids` The int32 number of each row's segment."""
    def LengthsToShape(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`lengths:int -> shape` The int32 vector `count, length` for segments that all have one length."""
    def LengthsToWeights(self, inputs: Any = (), outputs: Any = None, *, power: Any = 0.5, **kwargs: Any) -> Any:
        """`lengths:int -> weights` For each row, its segment's length to the power of `-power`."""
    def LengthsTopK(self, inputs: Any = (), outputs: Any = None, *, k: Any = ..., **kwargs: Any) -> Any:
        """`X lengths:int -> values indices` `TopK` of each segment of the vector `X`, as one row. The indices are int32."""
    def LengthsWeightedSum(self, inputs: Any = (), outputs: Any = None, *, grad_on_weights: Any = False, **kwargs: Any) -> Any:
        """`X weights lengths:int -> Y` `LengthsSum` with a weight for each row. With `grad_on_weights` those get a gradient."""
    def Load(self, inputs: Any = (), outputs: Any = None, *, db_type: Any = '', absolute_path: Any = False, db: Any = '', dbs: Any = (), add_prefix: Any = '', strip_prefix: Any = '', source_blob_names: Any = (), load_all: Any = False, allow_incomplete: Any = False, keep_device: Any = False, checksums: Any = (), **kwargs: Any) -> Any:
        """`readers:any?* -> blobs?*` Reads its outputs, or with `load_all` every blob, from `db`, `dbs` or the given readers."""
    def Log(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` The natural logarithm."""
    def Log1p(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` `log(1 + X)`, accurate for small `X`."""
    def Logit(self, inputs: Any = (), outputs: Any = None, *, eps: Any = 1e-06, **kwargs: Any) -> Any:
        """`X -> Y` `log(X / (1 - X))`, with `X` first held between `eps` and `1 - eps`."""
    def LpNorm(self, inputs: Any = (), outputs: Any = None, *, average: Any = False, p: Any = 2, **kwargs: Any) -> Any:
        """`X -> Y` The sum of `abs(X) ** p`, or its mean with `average`, in one element. No root is taken."""
    def LpPool(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', kernel: Any = None, kernel_h: Any = None, kernel_w: Any = None, kernels: Any = (), stride: Any = 1, stride_h: Any = None, stride_w: Any = None, strides: Any = (), dilation: Any = 1, dilation_h: Any = None, dilation_w: Any = None, dilations: Any = (), pad: Any = 0, pad_t: Any = None, pad_l: Any = None, pad_b: Any = None, pad_r: Any = None, pads: Any = (), legacy_pad: Any = 0, global_pooling: Any = False, p: Any = 2.0, **kwargs: Any) -> Any:
        """`X -> Y` The `p`-norm of each window: `sum(abs(X) ** p) ** (1 / p)`."""
    def MSRAFill(self, inputs: Any = (), outputs: Any = None, *, shape: Any = (), extra_shape: Any = (), input_as_shape: Any = False, **kwargs: Any) -> Any:
        """`like:shape? -> Y` Normal values with `std = sqrt(2 / fan_out)`, where `fan_out = size / shape[1]`."""
    def MakeTwoClass(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`P -> Y` `1 - P` and `P` along a new last axis, as `LabelCrossEntropy` takes them."""
    def MarginRankingCriterion(self, inputs: Any = (), outputs: Any = None, *, margin: Any = 1.0, **kwargs: Any) -> Any:
        """`A B sign:int -> loss` `max(0, margin - sign * (A - B))`, where `sign` is 1 if `A` should rank higher, else -1."""
    def MatMul(self, inputs: Any = (), outputs: Any = None, *, trans_a: Any = False, trans_b: Any = False, axis_a: Any = 1, axis_b: Any = 1, **kwargs: Any) -> Any:
        """`A B like:tensor? -> Y` The product of `A` and `B`, flattened to matrices at `axis_a` and `axis_b`."""
    def Max(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:number* -> Y` The largest of several tensors, element by element."""
    def MaxPool(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', kernel: Any = None, kernel_h: Any = None, kernel_w: Any = None, kernels: Any = (), stride: Any = 1, stride_h: Any = None, stride_w: Any = None, strides: Any = (), dilation: Any = 1, dilation_h: Any = None, dilation_w: Any = None, dilations: Any = (), pad: Any = 0, pad_t: Any = None, pad_l: Any = None, pad_b: Any = None, pad_r: Any = None, pads: Any = (), legacy_pad: Any = 0, global_pooling: Any = False, **kwargs: Any) -> Any:
        """`X -> Y` The maximum of each window. Every tied maximum gets the whole gradient."""
    def MaxPool1D(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', kernel: Any = None, kernel_h: Any = None, kernel_w: Any = None, kernels: Any = (), stride: Any = 1, stride_h: Any = None, stride_w: Any = None, strides: Any = (), dilation: Any = 1, dilation_h: Any = None, dilation_w: Any = None, dilations: Any = (), pad: Any = 0, pad_t: Any = None, pad_l: Any = None, pad_b: Any = None, pad_r: Any = None, pads: Any = (), legacy_pad: Any = 0, global_pooling: Any = False, **kwargs: Any) -> Any:
        """`X -> Y` The maximum of each window. Every tied maximum gets the whole gradient."""
    def MaxPool2D(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', kernel: Any = None, kernel_h: Any = None, kernel_w: Any = None, kernels: Any = (), stride: Any = 1, stride_h: Any = None, stride_w: Any = None, strides: Any = (), dilation: Any = 1, dilation_h: Any = None, dilation_w: Any = None, dilations: Any = (), pad: Any = 0, pad_t: Any = None, pad_l: Any = None, pad_b: Any = None, pad_r: Any = None, pads: Any = (), legacy_pad: Any = 0, global_pooling: Any = False, **kwargs: Any) -> Any:
        """`X -> Y` The maximum of each window. Every tied maximum gets the whole gradient."""
    def MaxPool3D(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', kernel: Any = None, kernel_h: Any = None, kernel_w: Any = None, kernels: Any = (), stride: Any = 1, stride_h: Any = None, stride_w: Any = None, strides: Any = (), dilation: Any = 1, dilation_h: Any = None, dilation_w: Any = None, dilations: Any = (), pad: Any = 0, pad_t: Any = None, pad_l: Any = None, pad_b: Any = None, pad_r: Any = None, pads: Any = (), legacy_pad: Any = 0, global_pooling: Any = False, **kwargs: Any) -> Any:
        """`X -> Y` The maximum of each window. Every tied maximum gets the whole gradient."""
    def MaxPoolWithIndex(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', kernel: Any = None, kernel_h: Any = None, kernel_w: Any = None, kernels: Any = (), stride: Any = 1, stride_h: Any = None, stride_w: Any = None, strides: Any = (), dilation: Any = 1, dilation_h: Any = None, dilation_w: Any = None, dilations: Any = (), pad: Any = 0, pad_t: Any = None, pad_l: Any = None, pad_b: Any = None, pad_r: Any = None, pads: Any = (), legacy_pad: Any = 0, global_pooling: Any = False, **kwargs: Any) -> Any:
        """`X -> Y index?` Max pooling that says where each maximum was. The first of a tie alone gets the gradient."""
    def Mean(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X* -> Y` The mean of tensors of one shape, element by element."""
    def MergeDim(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor -> Y` `X` with its first two axes merged into one."""
    def MergeIdLists(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`lists:int* -> lengths ids` Takes each list's lengths and ids in turn, and gives each row's distinct ids in order."""
    def MergeRepeats(self, inputs: Any = (), outputs: Any = None, *, average: Any = False, weight_decay: Any = 0.0, **kwargs: Any) -> Any:
        """`param indices:int grad -> merged` `grad` with each row's sum, or its mean, at the row's first mention, and zeros at the others."""
    def Min(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:number* -> Y` The smallest of several tensors, element by element."""
    def Mish(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` `X * tanh(softplus(X))`."""
    def Mod(self, inputs: Any = (), outputs: Any = None, *, divisor: Any = ..., sign_follow_divisor: Any = False, **kwargs: Any) -> Any:
        """`X:int -> Y` The remainder of `X / divisor`. It has the sign of `X` unless `sign_follow_divisor`."""
    def Moments(self, inputs: Any = (), outputs: Any = None, *, axes: Any = (), keepdims: Any = True, **kwargs: Any) -> Any:
        """`X -> mean variance` The mean and the biased variance over `axes`, or over all."""
    def MomentumSGD(self, inputs: Any = (), outputs: Any = None, *, momentum: Any = 0.0, nesterov: Any = False, **kwargs: Any) -> Any:
        """`grad moment lr:scalar -> step moment` `moment = momentum * moment + lr * grad`, and the step that follows from it."""
    def MomentumSGDUpdate(self, inputs: Any = (), outputs: Any = None, *, momentum: Any = 0.0, nesterov: Any = False, **kwargs: Any) -> Any:
        """`grad moment lr:scalar param -> step moment param` `MomentumSGD` that also subtracts its step from `param`."""
    def Mul(self, inputs: Any = (), outputs: Any = None, *, broadcast: Any = False, axis: Any = -1, axis_str: Any = '', order: Any = 'NCHW', **kwargs: Any) -> Any:
        """`A:number B:number -> Y` `A * B`."""
    def MultiClassAccuracy(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`P label:tensor -> accuracies amounts` For each class, the accuracy on the rows with that label, and how many there are."""
    def NCCLAllreduce(self, inputs: Any = (), outputs: Any = None, *, average: Any = False, bucket: Any = False, size: Any = 0, **kwargs: Any) -> Any:
        """`X:any* -> Y:any*` Every output is the sum of all the inputs of all processes, or with `average` their mean."""
    def NCCLBroadcast(self, inputs: Any = (), outputs: Any = None, *, root: Any = 0, **kwargs: Any) -> Any:
        """`X:any* -> Y:tensor*` Every output is copy number `root`, where the copies are counted process by process."""
    def NCHW2NHWC(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor -> Y` Moves the channel axis from second to last."""
    def NE(self, inputs: Any = (), outputs: Any = None, *, broadcast: Any = False, axis: Any = -1, axis_str: Any = '', order: Any = 'NCHW', **kwargs: Any) -> Any:
        """`A:tensor B:tensor -> Y` `A == B`, `A != B`, `A < B`, `A <= B`, `A > B` or `A >= B`, as bool."""
    def NHWC2NCHW(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor -> Y` Moves the channel axis from last to second."""
    def NanCheck(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor* -> Y` The first input. It stops the net if that, or later its gradient, holds NaN or infinity."""
    def NegateGradient(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` `X`, with the sign of the gradient reversed on its way back."""
    def Negative(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:number -> Y` `-X`."""
    def Normalize(self, inputs: Any = (), outputs: Any = None, *, axis: Any = -1, **kwargs: Any) -> Any:
        """`X -> Y` `X` divided by its Euclidean length along `axis`, taken as at least 1e-12."""
    def NormalizeL1(self, inputs: Any = (), outputs: Any = None, *, axis: Any = -1, **kwargs: Any) -> Any:
        """`X -> Y` `X` divided by the sum of its absolute values along `axis`. Zeros stay zeros."""
    def NormalizePlanarYUV(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X mean std -> Y` `(X - mean) / std` for NCHW images, with one mean and one deviation per channel."""
    def Not(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor -> Y` The opposite of a bool tensor."""
    def NumpyTile(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor repeats:sizes -> Y` `X` repeated along each axis as often as `repeats` says."""
    def ONNXAcosh(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` ONNX's `Acosh`."""
    def ONNXArgMax(self, inputs: Any = (), outputs: Any = None, *, axis: Any = 0, keepdims: Any = True, select_last_index: Any = False, **kwargs: Any) -> Any:
        """`X:number -> Y` ONNX's `ArgMax`."""
    def ONNXArgMin(self, inputs: Any = (), outputs: Any = None, *, axis: Any = 0, keepdims: Any = True, select_last_index: Any = False, **kwargs: Any) -> Any:
        """`X:number -> Y` ONNX's `ArgMin`."""
    def ONNXAsinh(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` ONNX's `Asinh`."""
    def ONNXAtanh(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` ONNX's `Atanh`."""
    def ONNXAveragePool(self, inputs: Any = (), outputs: Any = None, *, auto_pad: Any = 'NOTSET', ceil_mode: Any = False, count_include_pad: Any = False, dilations: Any = (), kernel_shape: Any = ..., pads: Any = (), strides: Any = (), **kwargs: Any) -> Any:
        """`X -> Y` ONNX's `AveragePool`."""
    def ONNXBitShift(self, inputs: Any = (), outputs: Any = None, *, direction: Any = ..., **kwargs: Any) -> Any:
        """`X:number bits:number -> Y` ONNX's `BitShift`."""
    def ONNXBitwiseNot(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:number -> Y` ONNX's `BitwiseNot`."""
    def ONNXClip(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:number low:number? high:number? -> Y` ONNX's `Clip`."""
    def ONNXCol2Im(self, inputs: Any = (), outputs: Any = None, *, dilations: Any = (), pads: Any = (), strides: Any = (), **kwargs: Any) -> Any:
        """`X size:sizes kernel:sizes -> Y` ONNX's `Col2Im`."""
    def ONNXCompress(self, inputs: Any = (), outputs: Any = None, *, axis: Any = None, **kwargs: Any) -> Any:
        """`X:tensor condition:any -> Y` ONNX's `Compress`."""
    def ONNXConv(self, inputs: Any = (), outputs: Any = None, *, auto_pad: Any = 'NOTSET', dilations: Any = (), group: Any = 1, kernel_shape: Any = (), pads: Any = (), strides: Any = (), **kwargs: Any) -> Any:
        """`X W b? -> Y` ONNX's `Conv`."""
    def ONNXConvInteger(self, inputs: Any = (), outputs: Any = None, *, auto_pad: Any = 'NOTSET', dilations: Any = (), group: Any = 1, kernel_shape: Any = (), pads: Any = (), strides: Any = (), **kwargs: Any) -> Any:
        """`X:any W:any x_zero:any? w_zero:any? -> Y` ONNX's `ConvInteger`."""
    def ONNXConvTranspose(self, inputs: Any = (), outputs: Any = None, *, auto_pad: Any = 'NOTSET', dilations: Any = (), group: Any = 1, kernel_shape: Any = (), output_padding: Any = (), output_shape: Any = (), pads: Any = (), strides: Any = (), **kwargs: Any) -> Any:
        """`X W b? -> Y` ONNX's `ConvTranspose`."""
    def ONNXCumProd(self, inputs: Any = (), outputs: Any = None, *, exclusive: Any = False, reverse: Any = False, **kwargs: Any) -> Any:
        """`X:number axis:sizes -> Y` ONNX's `CumProd`."""
    def ONNXCumSum(self, inputs: Any = (), outputs: Any = None, *, exclusive: Any = False, reverse: Any = False, **kwargs: Any) -> Any:
        """`X:number axis:sizes -> Y` ONNX's `CumSum`."""
    def ONNXDFT(self, inputs: Any = (), outputs: Any = None, *, axis: Any = 1, inverse: Any = False, onesided: Any = False, **kwargs: Any) -> Any:
        """`X length:sizes? axis:sizes? -> Y` ONNX's `DFT`."""
    def ONNXDepthToSpace(self, inputs: Any = (), outputs: Any = None, *, blocksize: Any = ..., mode: Any = 'DCR', **kwargs: Any) -> Any:
        """`X:tensor -> Y` ONNX's `DepthToSpace`."""
    def ONNXDequantizeLinear(self, inputs: Any = (), outputs: Any = None, *, axis: Any = 1, block_size: Any = 0, **kwargs: Any) -> Any:
        """`X:any scale zero:any? -> Y` ONNX's `DequantizeLinear`."""
    def ONNXDet(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` ONNX's `Det`."""
    def ONNXEinsum(self, inputs: Any = (), outputs: Any = None, *, equation: Any = ..., **kwargs: Any) -> Any:
        """`X:number* -> Y` ONNX's `Einsum`."""
    def ONNXEyeLike(self, inputs: Any = (), outputs: Any = None, *, k: Any = 0, **kwargs: Any) -> Any:
        """`X:tensor -> Y` ONNX's `EyeLike`."""
    def ONNXGatherElements(self, inputs: Any = (), outputs: Any = None, *, axis: Any = 0, **kwargs: Any) -> Any:
        """`X:tensor indices:int -> Y` ONNX's `GatherElements`."""
    def ONNXGatherND(self, inputs: Any = (), outputs: Any = None, *, batch_dims: Any = 0, **kwargs: Any) -> Any:
        """`X:tensor indices:int -> Y` ONNX's `GatherND`."""
    def ONNXGridSample(self, inputs: Any = (), outputs: Any = None, *, align_corners: Any = False, mode: Any = 'bilinear', padding_mode: Any = 'zeros', **kwargs: Any) -> Any:
        """`X grid -> Y` ONNX's `GridSample`."""
    def ONNXHardmax(self, inputs: Any = (), outputs: Any = None, *, axis: Any = -1, **kwargs: Any) -> Any:
        """`X -> Y` ONNX's `Hardmax`."""
    def ONNXIsInf(self, inputs: Any = (), outputs: Any = None, *, detect_negative: Any = True, detect_positive: Any = True, **kwargs: Any) -> Any:
        """`X -> Y` ONNX's `IsInf`."""
    def ONNXIsNaN(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` ONNX's `IsNaN`."""
    def ONNXLeakyRelu(self, inputs: Any = (), outputs: Any = None, *, alpha: Any = 0.01, **kwargs: Any) -> Any:
        """`X -> Y` ONNX's `LeakyRelu`."""
    def ONNXLogSoftmax(self, inputs: Any = (), outputs: Any = None, *, axis: Any = -1, **kwargs: Any) -> Any:
        """`X -> Y` ONNX's `LogSoftmax`."""
    def ONNXLpNormalization(self, inputs: Any = (), outputs: Any = None, *, axis: Any = -1, p: Any = 2, **kwargs: Any) -> Any:
        """`X -> Y` ONNX's `LpNormalization`."""
    def ONNXLpPool(self, inputs: Any = (), outputs: Any = None, *, auto_pad: Any = 'NOTSET', ceil_mode: Any = False, dilations: Any = (), kernel_shape: Any = ..., p: Any = 2, pads: Any = (), strides: Any = (), **kwargs: Any) -> Any:
        """`X -> Y` ONNX's `LpPool`."""
    def ONNXMatMul(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`A:number B:number -> Y` ONNX's `MatMul`."""
    def ONNXMatMulInteger(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`A:any B:any a_zero:any? b_zero:any? -> Y` ONNX's `MatMulInteger`."""
    def ONNXMax(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:number* -> Y` ONNX's `Max`."""
    def ONNXMaxPool(self, inputs: Any = (), outputs: Any = None, *, auto_pad: Any = 'NOTSET', ceil_mode: Any = False, dilations: Any = (), kernel_shape: Any = ..., pads: Any = (), storage_order: Any = False, strides: Any = (), **kwargs: Any) -> Any:
        """`X:number -> Y indices?` ONNX's `MaxPool`."""
    def ONNXMaxUnpool(self, inputs: Any = (), outputs: Any = None, *, kernel_shape: Any = ..., pads: Any = (), strides: Any = (), **kwargs: Any) -> Any:
        """`X indices:int -> Y` ONNX's `MaxUnpool`."""
    def ONNXMin(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:number* -> Y` ONNX's `Min`."""
    def ONNXMod(self, inputs: Any = (), outputs: Any = None, *, fmod: Any = False, **kwargs: Any) -> Any:
        """`A:number B:number -> Y` ONNX's `Mod`."""
    def ONNXNonMaxSuppression(self, inputs: Any = (), outputs: Any = None, *, center_point_box: Any = False, **kwargs: Any) -> Any:
        """`boxes scores most:sizes? overlap:settings? least:settings? -> Y` ONNX's `NonMaxSuppression`."""
    def ONNXNonZero(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor -> Y` ONNX's `NonZero`."""
    def ONNXOneHot(self, inputs: Any = (), outputs: Any = None, *, axis: Any = -1, **kwargs: Any) -> Any:
        """`indices:any depth:settings values:tensor -> Y` ONNX's `OneHot`."""
    def ONNXPRelu(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:number slope:number -> Y` ONNX's `PRelu`."""
    def ONNXPad(self, inputs: Any = (), outputs: Any = None, *, mode: Any = 'constant', **kwargs: Any) -> Any:
        """`X:tensor pads:sizes value:any? axes:sizes? -> Y` ONNX's `Pad`."""
    def ONNXPow(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`A:number B:number -> Y` ONNX's `Pow`."""
    def ONNXQuantizeLinear(self, inputs: Any = (), outputs: Any = None, *, axis: Any = 1, block_size: Any = 0, **kwargs: Any) -> Any:
        """`X:number scale zero:any? -> Y` ONNX's `QuantizeLinear`."""
    def ONNXReduceLogSumExp(self, inputs: Any = (), outputs: Any = None, *, keepdims: Any = True, noop_with_empty_axes: Any = False, **kwargs: Any) -> Any:
        """`X:tensor axes:sizes? -> Y` ONNX's `ReduceLogSumExp`."""
    def ONNXReduceMax(self, inputs: Any = (), outputs: Any = None, *, keepdims: Any = True, noop_with_empty_axes: Any = False, **kwargs: Any) -> Any:
        """`X:tensor axes:sizes? -> Y` ONNX's `ReduceMax`."""
    def ONNXReduceMean(self, inputs: Any = (), outputs: Any = None, *, keepdims: Any = True, noop_with_empty_axes: Any = False, **kwargs: Any) -> Any:
        """`X:tensor axes:sizes? -> Y` ONNX's `ReduceMean`."""
    def ONNXReduceMin(self, inputs: Any = (), outputs: Any = None, *, keepdims: Any = True, noop_with_empty_axes: Any = False, **kwargs: Any) -> Any:
        """`X:tensor axes:sizes? -> Y` ONNX's `ReduceMin`."""
    def ONNXReduceProd(self, inputs: Any = (), outputs: Any = None, *, keepdims: Any = True, noop_with_empty_axes: Any = False, **kwargs: Any) -> Any:
        """`X:tensor axes:sizes? -> Y` ONNX's `ReduceProd`."""
    def ONNXReduceSum(self, inputs: Any = (), outputs: Any = None, *, keepdims: Any = True, noop_with_empty_axes: Any = False, **kwargs: Any) -> Any:
        """`X:tensor axes:sizes? -> Y` ONNX's `ReduceSum`."""
    def ONNXReshape(self, inputs: Any = (), outputs: Any = None, *, allowzero: Any = False, **kwargs: Any) -> Any:
        """`X:tensor shape:sizes -> Y` ONNX's `Reshape`. Unlike Caffe2's, it lets 0 keep a size of an empty tensor too."""
    def ONNXResize(self, inputs: Any = (), outputs: Any = None, *, antialias: Any = False, axes: Any = (), coordinate_transformation_mode: Any = 'half_pixel', cubic_coeff_a: Any = -0.75, exclude_outside: Any = False, extrapolation_value: Any = 0.0, keep_aspect_ratio_policy: Any = 'stretch', mode: Any = 'nearest', nearest_mode: Any = 'round_prefer_floor', **kwargs: Any) -> Any:
        """`X:number roi:settings? scales:settings? sizes:sizes? -> Y` ONNX's `Resize`."""
    def ONNXReverseSequence(self, inputs: Any = (), outputs: Any = None, *, batch_axis: Any = 1, time_axis: Any = 0, **kwargs: Any) -> Any:
        """`X:tensor lengths:int -> Y` ONNX's `ReverseSequence`."""
    def ONNXRound(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` ONNX's `Round`."""
    def ONNXSTFT(self, inputs: Any = (), outputs: Any = None, *, onesided: Any = True, **kwargs: Any) -> Any:
        """`X step:sizes window? length:sizes? -> Y` ONNX's `STFT`."""
    def ONNXScatterElements(self, inputs: Any = (), outputs: Any = None, *, axis: Any = 0, reduction: Any = 'none', **kwargs: Any) -> Any:
        """`X:tensor indices:int updates:tensor -> Y` ONNX's `ScatterElements`."""
    def ONNXScatterND(self, inputs: Any = (), outputs: Any = None, *, reduction: Any = 'none', **kwargs: Any) -> Any:
        """`X:tensor indices:int updates:tensor -> Y` ONNX's `ScatterND`."""
    def ONNXSlice(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor starts:sizes ends:sizes axes:sizes? steps:sizes? -> Y` ONNX's `Slice`."""
    def ONNXSoftmax(self, inputs: Any = (), outputs: Any = None, *, axis: Any = -1, **kwargs: Any) -> Any:
        """`X -> Y` ONNX's `Softmax`."""
    def ONNXSpaceToDepth(self, inputs: Any = (), outputs: Any = None, *, blocksize: Any = ..., mode: Any = 'DCR', **kwargs: Any) -> Any:
        """`X:tensor -> Y` ONNX's `SpaceToDepth`."""
    def ONNXSqueeze(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor axes:sizes? -> Y` ONNX's `Squeeze`."""
    def ONNXTopK(self, inputs: Any = (), outputs: Any = None, *, axis: Any = -1, largest: Any = True, sorted: Any = True, **kwargs: Any) -> Any:
        """`X:number k:sizes -> values indices?` ONNX's `TopK`."""
    def ONNXTrilu(self, inputs: Any = (), outputs: Any = None, *, upper: Any = True, **kwargs: Any) -> Any:
        """`X:tensor k:sizes? -> Y` ONNX's `Trilu`."""
    def ONNXUnique(self, inputs: Any = (), outputs: Any = None, *, axis: Any = None, sorted: Any = True, **kwargs: Any) -> Any:
        """`X:tensor -> Y indices? inverse? counts?` ONNX's `Unique`."""
    def ONNXUnsqueeze(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor axes:sizes -> Y` ONNX's `Unsqueeze`."""
    def ONNXWhere(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`condition:any A:tensor B:tensor -> Y` ONNX's `Where`."""
    def OccupiedSites(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', spatial_shape: Any = ..., **kwargs: Any) -> Any:
        """`dense -> coords` The sorted cells in which any channel is not 0."""
    def OneHot(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`indices:int size:sizes -> Y` One float32 row of `size` columns for each index, with a 1 in that column."""
    def Or(self, inputs: Any = (), outputs: Any = None, *, broadcast: Any = False, axis: Any = -1, axis_str: Any = '', order: Any = 'NCHW', **kwargs: Any) -> Any:
        """`A:tensor B:tensor -> Y` The and, or, or exclusive or of two bool tensors."""
    def PRelu(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', **kwargs: Any) -> Any:
        """`X slope -> Y` `X` where it is positive, else `slope * X`, with one slope or one per channel."""
    def PSRoIPool(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', spatial_scale: Any = 1.0, pooled_h: Any = 1, pooled_w: Any = 1, group_size: Any = 1, output_dim: Any = 1, **kwargs: Any) -> Any:
        """`X rois -> Y channels?` The mean in each of a region's `group_size` by `group_size` bins, from a channel of its own."""
    def PackRNNSequence(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor lengths:int -> Y` The segments of `X` side by side, with time as the first axis, filled up with 0."""
    def PackSegments(self, inputs: Any = (), outputs: Any = None, *, max_length: Any = -1, pad_minf: Any = False, **kwargs: Any) -> Any:
        """`lengths:int X:tensor -> Y present?` The segments of `X` along a new first axis, filled up with 0, or -inf with `pad_minf`."""
    def PackedInt8BGRANHWCToNCHWCStylizerPreprocess(self, inputs: Any = (), outputs: Any = None, *, noise_std: Any = 10.0, noise_size: Any = 491, **kwargs: Any) -> Any:
        """`X:tensor mean -> Y` Bytes `(N, H, W, 4)` as floats `(N, 3, H, W)` less their `mean`, with Gaussian noise."""
    def PadEmptySamples(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`lengths:int X:tensor* -> new_lengths Y*` Gives each empty segment one row of zeros, in each of the tensors `X`."""
    def PadImage(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', kernel: Any = None, kernel_h: Any = None, kernel_w: Any = None, kernels: Any = (), stride: Any = 1, stride_h: Any = None, stride_w: Any = None, strides: Any = (), dilation: Any = 1, dilation_h: Any = None, dilation_w: Any = None, dilations: Any = (), pad: Any = 0, pad_t: Any = None, pad_l: Any = None, pad_b: Any = None, pad_r: Any = None, pads: Any = (), legacy_pad: Any = 0, mode: Any = 'constant', value: Any = 0.0, **kwargs: Any) -> Any:
        """`X -> Y` Images padded with `value`, their reflection or their edge. A negative pad cuts."""
    def PairWiseLoss(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X label lengths:sizes? -> Y` The mean of `log(1 + exp(X[j] - X[i]))` over the pairs with `label[i] > label[j]`."""
    def Partition(self, inputs: Any = (), outputs: Any = None, *, pack_first_input: Any = False, **kwargs: Any) -> Any:
        """`tensors:tensor* -> shards*` Divides the first input, which holds integer keys, and the rows of the others by `key % n`."""
    def Perplexity(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`P -> perplexity` `prod(P ** (-1 / N))`, from the probabilities given to the labels of `N` examples."""
    def PiecewiseLinearTransform(self, inputs: Any = (), outputs: Any = None, *, bounds: Any = (), slopes: Any = (), intercepts: Any = (), binary: Any = False, **kwargs: Any) -> Any:
        """`X bounds? slopes? intercepts? -> Y` A piecewise linear function for each column of `X`, which is constant beyond its bounds."""
    def Pow(self, inputs: Any = (), outputs: Any = None, *, broadcast: Any = False, axis: Any = -1, axis_str: Any = '', order: Any = 'NCHW', exponent: Any = None, **kwargs: Any) -> Any:
        """`A B? -> Y` `A ** B`, or `A ** exponent`."""
    def PrependDim(self, inputs: Any = (), outputs: Any = None, *, dim_size: Any = ..., **kwargs: Any) -> Any:
        """`X:tensor -> Y` `X` with its first axis split in two, of which the outer has size `dim_size`."""
    def Print(self, inputs: Any = (), outputs: Any = None, *, to_file: Any = False, limit: Any = 1000, every_n: Any = 1, **kwargs: Any) -> Any:
        """`X:shape ->` Shows a blob's first `limit` elements, on the first of every `every_n` runs."""
    def RMSNorm(self, inputs: Any = (), outputs: Any = None, *, axis: Any = 1, eps: Any = 0.0, **kwargs: Any) -> Any:
        """`X scale bias -> Y inv_rms` `X / sqrt(mean(X ** 2) + eps) * scale + bias`, over the axes from `axis` on."""
    def Range(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`start:number? stop:number step:number? -> Y` The vector from `start`, or 0, up to but without `stop`, in steps of `step`, or 1."""
    def RangeFill(self, inputs: Any = (), outputs: Any = None, *, shape: Any = (), extra_shape: Any = (), input_as_shape: Any = False, **kwargs: Any) -> Any:
        """`like:shape? -> Y` 0, 1, 2 and so on as float32, in row-major order."""
    def Reciprocal(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` `1 / X`."""
    def RecurrentNetwork(self, inputs: Any = (), outputs: Any = None, *, step_net: Any = ..., timestep: Any = 'timestep', recurrent_states: Any = (), initial_recurrent_state_ids: Any = (), link_internal: Any = (), link_external: Any = (), link_offset: Any = (), link_window: Any = (), alias_src: Any = (), alias_dst: Any = (), alias_offset: Any = (), backward_step_net: Any = None, backward_link_internal: Any = (), backward_link_external: Any = (), backward_link_offset: Any = (), param: Any = (), param_grads: Any = (), outputs_with_grads: Any = (), **kwargs: Any) -> Any:
        """`sequence inputs:any* -> outputs*` Runs `step_net` over the first axis of `sequence`, carrying states from step to step."""
    def ReduceBackMax(self, inputs: Any = (), outputs: Any = None, *, num_reduce_dim: Any = 1, **kwargs: Any) -> Any:
        """`X:number lengths:int? -> Y` The largest element over the first (`Front`) or last (`Back`) `num_reduce_dim` axes."""
    def ReduceBackMean(self, inputs: Any = (), outputs: Any = None, *, num_reduce_dim: Any = 1, **kwargs: Any) -> Any:
        """`X:number lengths:int? -> Y` The sum or mean over the first (`Front`) or last (`Back`) `num_reduce_dim` axes."""
    def ReduceBackSum(self, inputs: Any = (), outputs: Any = None, *, num_reduce_dim: Any = 1, **kwargs: Any) -> Any:
        """`X:number lengths:int? -> Y` The sum or mean over the first (`Front`) or last (`Back`) `num_reduce_dim` axes."""
    def ReduceFrontMax(self, inputs: Any = (), outputs: Any = None, *, num_reduce_dim: Any = 1, **kwargs: Any) -> Any:
        """`X:number lengths:int? -> Y` The largest element over the first (`Front`) or last (`Back`) `num_reduce_dim` axes."""
    def ReduceFrontMean(self, inputs: Any = (), outputs: Any = None, *, num_reduce_dim: Any = 1, **kwargs: Any) -> Any:
        """`X:number lengths:int? -> Y` The sum or mean over the first (`Front`) or last (`Back`) `num_reduce_dim` axes."""
    def ReduceFrontSum(self, inputs: Any = (), outputs: Any = None, *, num_reduce_dim: Any = 1, **kwargs: Any) -> Any:
        """`X:number lengths:int? -> Y` The sum or mean over the first (`Front`) or last (`Back`) `num_reduce_dim` axes."""
    def ReduceFrontWeightedSum(self, inputs: Any = (), outputs: Any = None, *, num_reduce_dim: Any = 1, grad_on_weights: Any = False, **kwargs: Any) -> Any:
        """`X weights -> Y` The weighted sum over the first `num_reduce_dim` axes, whose shape `weights` has."""
    def ReduceL1(self, inputs: Any = (), outputs: Any = None, *, axes: Any = (), keepdims: Any = True, **kwargs: Any) -> Any:
        """`X -> Y` The sum of absolute values over `axes`, or over all."""
    def ReduceL2(self, inputs: Any = (), outputs: Any = None, *, axes: Any = (), keepdims: Any = True, **kwargs: Any) -> Any:
        """`X -> Y` The square root of the sum of squares over `axes`, or over all."""
    def ReduceMax(self, inputs: Any = (), outputs: Any = None, *, axes: Any = (), keepdims: Any = True, **kwargs: Any) -> Any:
        """`X:number -> Y` The largest or smallest element over `axes`, or over all. Ties each get the gradient."""
    def ReduceMean(self, inputs: Any = (), outputs: Any = None, *, axes: Any = (), keepdims: Any = True, **kwargs: Any) -> Any:
        """`X:number -> Y` The sum or mean over `axes`, or over all. They remain, with size 1, if `keepdims` is set."""
    def ReduceMin(self, inputs: Any = (), outputs: Any = None, *, axes: Any = (), keepdims: Any = True, **kwargs: Any) -> Any:
        """`X:number -> Y` The largest or smallest element over `axes`, or over all. Ties each get the gradient."""
    def ReduceSum(self, inputs: Any = (), outputs: Any = None, *, axes: Any = (), keepdims: Any = True, **kwargs: Any) -> Any:
        """`X:number -> Y` The sum or mean over `axes`, or over all. They remain, with size 1, if `keepdims` is set."""
    def ReduceTailSum(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` The sum over all axes but the first."""
    def Relu(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` `max(X, 0)`."""
    def ReluN(self, inputs: Any = (), outputs: Any = None, *, n: Any = 6.0, **kwargs: Any) -> Any:
        """`X -> Y` `X` held between 0 and `n`."""
    def Remember(self, inputs: Any = (), outputs: Any = None, *, axis: Any = ..., capacity: Any = ..., **kwargs: Any) -> Any:
        """`past:tensor X:tensor start:int -> past` `past` with `X` written along `axis` from `start` on. If it is empty, `capacity` zeros."""
    def RemoveDataBlocks(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor indices:int -> Y` `X` without the rows `indices`."""
    def RemovePadding(self, inputs: Any = (), outputs: Any = None, *, padding_width: Any = 1, end_padding_width: Any = -1, **kwargs: Any) -> Any:
        """`X:tensor lengths:int? -> Y new_lengths?` The inverse of `AddPadding`."""
    def ReplaceNaN(self, inputs: Any = (), outputs: Any = None, *, value: Any = 0.0, **kwargs: Any) -> Any:
        """`X -> Y` `X`, with `value` in the place of each NaN."""
    def ResetCounter(self, inputs: Any = (), outputs: Any = None, *, init_count: Any = 0, **kwargs: Any) -> Any:
        """`counter:any -> previous?` Sets a counter to `init_count`, and gives the count from before."""
    def Reshape(self, inputs: Any = (), outputs: Any = None, *, shape: Any = None, **kwargs: Any) -> Any:
        """`X:tensor new_shape:sizes? -> Y old_shape?` `X` in the shape given by `shape` or the second input. 0 keeps a size; -1 is worked out."""
    def ResizeLike(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor like:shape -> Y` `X` in the shape of `like`."""
    def ResizeNearest(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', height_scale: Any = 1.0, width_scale: Any = 1.0, **kwargs: Any) -> Any:
        """`X scales? -> Y` Images scaled by `height_scale` and `width_scale`, or by the two values of `scales`."""
    def ResizeNearest3D(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', height_scale: Any = 1.0, width_scale: Any = 1.0, temporal_scale: Any = 1.0, **kwargs: Any) -> Any:
        """`X -> Y` `ResizeNearest` for volumes, whose first spatial axis is scaled by `temporal_scale`."""
    def RestoreStateIf(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`overflow:tensor saved:tensor X:tensor* -> Y*` Each `X` as `SaveState` saw it if `overflow` is set, and otherwise as it is."""
    def RetrieveCount(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`counter:any -> count` A counter's count."""
    def ReversePackedSegs(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor lengths:int -> Y` Reverses each sequence of `X`, whose axes are time and batch, up to its length."""
    def RmsProp(self, inputs: Any = (), outputs: Any = None, *, decay: Any = 0.9, momentum: Any = 0.0, epsilon: Any = 1e-05, **kwargs: Any) -> Any:
        """`grad squares moment lr:scalar -> step squares moment` The step `momentum * moment + lr * grad / sqrt(epsilon + squares)`, not yet applied."""
    def RoIAlign(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', spatial_scale: Any = 1.0, pooled_h: Any = 1, pooled_w: Any = 1, sampling_ratio: Any = -1, aligned: Any = False, **kwargs: Any) -> Any:
        """`X rois -> Y` Each region's `pooled_h` by `pooled_w` bins, as means of bilinear samples of `X`."""
    def RoIAlignRotated(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', spatial_scale: Any = 1.0, pooled_h: Any = 1, pooled_w: Any = 1, sampling_ratio: Any = -1, aligned: Any = False, **kwargs: Any) -> Any:
        """`X rois -> Y` `RoIAlign` for rows `(image, x, y, width, height, angle)`."""
    def RoIPool(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', spatial_scale: Any = 1.0, pooled_h: Any = 1, pooled_w: Any = 1, is_test: Any = False, **kwargs: Any) -> Any:
        """`X rois -> Y argmaxes?` The largest pixel in each of a region's `pooled_h` by `pooled_w` bins, or 0 if there is none."""
    def RoIPoolF(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', spatial_scale: Any = 1.0, pooled_h: Any = 1, pooled_w: Any = 1, is_test: Any = False, **kwargs: Any) -> Any:
        """`X rois -> Y argmaxes?` The largest pixel in each of a region's `pooled_h` by `pooled_w` bins, or 0 if there is none."""
    def RowMul(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X weights -> Y` Each row of `X` times its weight."""
    def RowWiseCounter(self, inputs: Any = (), outputs: Any = None, *, skip_repeats: Any = False, counter_halflife: Any = -1, **kwargs: Any) -> Any:
        """`last_seen:int mentions indices:int iteration:int -> last_seen mentions` Counts the mentions of each row, and halves the count every `counter_halflife` iterations."""
    def RowWiseSparseAdagrad(self, inputs: Any = (), outputs: Any = None, *, epsilon: Any = 1e-05, decay: Any = 1.0, weight_decay: Any = 0.0, skip_repeats: Any = False, counter_halflife: Any = -1, **kwargs: Any) -> Any:
        """`param squares indices:int grad lr:scalar mentions? -> param squares` `SparseAdagrad` that sums the mean squared gradient of each row, not of each weight."""
    def RowWiseSparseAdam(self, inputs: Any = (), outputs: Any = None, *, beta1: Any = 0.9, beta2: Any = 0.999, epsilon: Any = 1e-05, skip_repeats: Any = False, **kwargs: Any) -> Any:
        """`param first second indices:int grad lr:scalar iteration:int -> param first second direction?` `SparseAdam` whose `second` follows the mean squared gradient of each row."""
    def Rowwise8BitQuantizedToFloat(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`codes:tensor scale_bias -> Y` The inverse of `FloatToRowwiseQuantized8Bits`."""
    def RowwiseMax(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` The largest element of each row, or of each column, in a batch of matrices."""
    def Rsqrt(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` `1 / sqrt(X)`."""
    def Rulebook(self, inputs: Any = (), outputs: Any = None, *, spatial_shape: Any = ..., kernels: Any = ..., geometry: Any = 'ordinary', strides: Any = (1,), pads: Any = (0,), dilations: Any = (1,), adjs: Any = (0,), onto_shape: Any = (), **kwargs: Any) -> Any:
        """`coords:int onto:int? -> out_coords neighbors_index neighbors_kernel_index neighbors_row_splits` The output sites of a window over `coords`, and a row of links for each."""
    def SafeDequeueBlobs(self, inputs: Any = (), outputs: Any = None, *, num_records: Any = 1, **kwargs: Any) -> Any:
        """`queue:any -> X* failed` Takes up to `num_records` records and joins them on axis 0, waiting until the queue closes."""
    def SafeEnqueueBlobs(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`queue:any X:any* -> X* failed` `EnqueueBlobs` with a last output that is true if the queue was closed and full."""
    def SampleAs(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X labels:int -> Y` The rows of `X` whose label is above 0."""
    def Save(self, inputs: Any = (), outputs: Any = None, *, db_type: Any = '', absolute_path: Any = False, db: Any = ..., strip_prefix: Any = '', blob_name_overrides: Any = (), chunk_size: Any = -1, options: Any = ..., **kwargs: Any) -> Any:
        """`blobs:shape* ->` Writes its inputs to the database `db`, whose old contents stay until all is written."""
    def SaveState(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor* -> saved` The bytes of all its inputs in one vector, for `RestoreStateIf`."""
    def Scale(self, inputs: Any = (), outputs: Any = None, *, scale: Any = 1.0, **kwargs: Any) -> Any:
        """`X -> Y` `scale * X`."""
    def ScaleBlobs(self, inputs: Any = (), outputs: Any = None, *, scale: Any = 1.0, **kwargs: Any) -> Any:
        """`X* -> Y*` Each input times `scale`."""
    def ScaledSeed(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`Y scale:scalar dY? -> seed` The gradient that `Y` starts from: `dY`, or else ones, times `scale`."""
    def Scatter(self, inputs: Any = (), outputs: Any = None, *, axis: Any = 1, **kwargs: Any) -> Any:
        """`X:tensor indices:int updates:tensor -> Y` `X` with `updates` written into it, each at the position along `axis` that `indices` gives."""
    def ScatterAssign(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor indices:int rows:tensor -> X` `X` with the rows `indices` replaced by `rows`. Of equal indices the last wins."""
    def ScatterSites(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', spatial_shape: Any = ..., batch_size: Any = None, **kwargs: Any) -> Any:
        """`features coords:int like:shape? -> dense` A dense grid with the features at `coords`, and 0 elsewhere."""
    def ScatterWeightedSum(self, inputs: Any = (), outputs: Any = None, *, skip_repeats: Any = False, **kwargs: Any) -> Any:
        """`X weight:scalar indices:int terms* -> X` Scales the listed rows of `X` by `weight`, then adds each further `rows, weight`."""
    def SegmentIdsToLengths(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`segment_ids:int like:shape? -> lengths` The int32 length of each segment, from sorted ids: one for each row of `like`, if given."""
    def SegmentIdsToRanges(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`segment_ids:int like:shape? -> ranges` `SegmentIdsToLengths`, then `LengthsToRanges`. Segments past the last id start at 0."""
    def SegmentOneHot(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`lengths:int indices:int size:sizes -> Y` One float32 row of `size` columns for each segment of `indices`, with 1s in those columns."""
    def SelectSmoothL1Loss(self, inputs: Any = (), outputs: Any = None, *, scale: Any = 1.0, beta: Any = 1.0, **kwargs: Any) -> Any:
        """`prediction target places:number count:scalar -> loss` The sum of `SmoothL1Loss`'s `f` at a few places, over `count` or 1 if that is more."""
    def Selu(self, inputs: Any = (), outputs: Any = None, *, alpha: Any = 1.6732632423543772, scale: Any = 1.0507009873554805, **kwargs: Any) -> Any:
        """`X -> Y` `scale * X` where `X` is positive, else `scale * alpha * (exp(X) - 1)`."""
    def SequenceMask(self, inputs: Any = (), outputs: Any = None, *, mode: Any = ..., axis: Any = 1, radius: Any = 10, batch: Any = None, repeat_from_axis: Any = None, fill_val: Any = ..., grad: Any = False, **kwargs: Any) -> Any:
        """`X lengths:int? -> Y` `X`, seen as a matrix whose columns are the axes from `axis` on, with a part filled in."""
    def Shape(self, inputs: Any = (), outputs: Any = None, *, axes: Any = (), **kwargs: Any) -> Any:
        """`X:shape -> shape` The shape of `X` as an int64 vector: all of it, or the sizes of `axes`."""
    def Sigmoid(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` `1 / (1 + exp(-X))`."""
    def SigmoidCrossEntropyLoss(self, inputs: Any = (), outputs: Any = None, *, scale: Any = 1.0, normalize: Any = True, **kwargs: Any) -> Any:
        """`logits targets:int -> loss` The mean cross-entropy of each logit with its target, 0 or 1. Those with -1 are left out."""
    def SigmoidCrossEntropyWithLogits(self, inputs: Any = (), outputs: Any = None, *, log_D_trick: Any = False, unjoined_lr_loss: Any = False, **kwargs: Any) -> Any:
        """`X target -> Y` The binary cross-entropy of `sigmoid(X)`, averaged over the last axis."""
    def SigmoidFocalLoss(self, inputs: Any = (), outputs: Any = None, *, num_classes: Any = 80, scale: Any = 1.0, gamma: Any = 1.0, alpha: Any = 0.25, **kwargs: Any) -> Any:
        """`logits labels:int count:scalar -> loss` The sum of `-a * (1 - p)**gamma * log(p)` over classes and anchors, over `count` or 1."""
    def Sign(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:number -> Y` -1, 0 or 1, as `X` is negative, zero or positive."""
    def Sin(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` The sine."""
    def Sinh(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` The hyperbolic sine."""
    def SinusoidPositionEncoding(self, inputs: Any = (), outputs: Any = None, *, embedding_size: Any = 100, alpha: Any = 10000.0, amplitude: Any = 1.0, **kwargs: Any) -> Any:
        """`positions:int -> Y` Adds an axis `i` of `amplitude * sin(position / alpha ** (i / embedding_size))`."""
    def Size(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:shape -> size` The number of elements in `X`, as an int64 scalar."""
    def SkipUpdatesIf(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`overflow:tensor? ->` If `overflow` is set, the operators after this one leave the net's state as it is."""
    def Slice(self, inputs: Any = (), outputs: Any = None, *, starts: Any = (), ends: Any = (), **kwargs: Any) -> Any:
        """`X:tensor starts:sizes? ends:sizes? -> Y` `X` from `starts` up to `ends`, which are arguments or inputs. An end of -1 is the end."""
    def SmartDecaySparseAdam(self, inputs: Any = (), outputs: Any = None, *, beta1: Any = 0.9, beta2: Any = 0.999, epsilon: Any = 1e-05, skip_repeats: Any = False, **kwargs: Any) -> Any:
        """`param first second last_seen:int indices:int grad lr:scalar iteration:int -> param first second last_seen` `SparseAdam` without bias correction, that makes up for the iterations a row has missed."""
    def SmoothL1Loss(self, inputs: Any = (), outputs: Any = None, *, scale: Any = 1.0, beta: Any = 1.0, **kwargs: Any) -> Any:
        """`prediction target inside outside -> loss` The sum of `outside * f(inside * (prediction - target))`, over the number of rows."""
    def Snapshot(self, inputs: Any = (), outputs: Any = None, *, db_type: Any = '', absolute_path: Any = False, db: Any = ..., strip_prefix: Any = '', blob_name_overrides: Any = (), chunk_size: Any = -1, options: Any = ..., every: Any = 1, **kwargs: Any) -> Any:
        """`iteration:sizes blobs:shape* ->` `Save` of all its inputs, whenever the first is a multiple of `every`."""
    def Softmax(self, inputs: Any = (), outputs: Any = None, *, axis: Any = 1, **kwargs: Any) -> Any:
        """`X -> Y` The softmax over all axes from `axis` on, taken together."""
    def SoftmaxFocalLoss(self, inputs: Any = (), outputs: Any = None, *, num_classes: Any = 81, scale: Any = 1.0, gamma: Any = 1.0, alpha: Any = 0.25, **kwargs: Any) -> Any:
        """`logits labels:int count:scalar -> loss P` `SigmoidFocalLoss` with one term per anchor, from the softmax `P` over its classes."""
    def SoftmaxWithLoss(self, inputs: Any = (), outputs: Any = None, *, axis: Any = 1, scale: Any = 1.0, label_prob: Any = False, average_by_batch_size: Any = False, **kwargs: Any) -> Any:
        """`X label:tensor weight? -> P loss` The softmax `P` of `X`, and its mean cross-entropy times `scale`."""
    def Softplus(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` `log(1 + exp(X))`."""
    def Softsign(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` `X / (1 + abs(X))`."""
    def SortedSegmentMean(self, inputs: Any = (), outputs: Any = None, *, num_segments: Any = -1, **kwargs: Any) -> Any:
        """`X segment_ids:int -> Y` The sum or mean of the rows with each segment id. Sorted ids count up from 0 without gaps."""
    def SortedSegmentRangeLogMeanExp(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X segment_ids:int -> Y` The sum, mean or maximum of each segment's rows, or the log of the sum or mean of their exp."""
    def SortedSegmentRangeLogSumExp(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X segment_ids:int -> Y` The sum, mean or maximum of each segment's rows, or the log of the sum or mean of their exp."""
    def SortedSegmentRangeMax(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X segment_ids:int -> Y` The sum, mean or maximum of each segment's rows, or the log of the sum or mean of their exp."""
    def SortedSegmentRangeMean(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X segment_ids:int -> Y` The sum, mean or maximum of each segment's rows, or the log of the sum or mean of their exp."""
    def SortedSegmentRangeSum(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X segment_ids:int -> Y` The sum, mean or maximum of each segment's rows, or the log of the sum or mean of their exp."""
    def SortedSegmentSum(self, inputs: Any = (), outputs: Any = None, *, num_segments: Any = -1, **kwargs: Any) -> Any:
        """`X segment_ids:int -> Y` The sum or mean of the rows with each segment id. Sorted ids count up from 0 without gaps."""
    def SortedSegmentWeightedSum(self, inputs: Any = (), outputs: Any = None, *, grad_on_weights: Any = False, num_segments: Any = -1, **kwargs: Any) -> Any:
        """`X weights segment_ids:int -> Y` The sum of the rows with each segment id, each multiplied by its weight."""
    def SpaceToBatch(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', block_size: Any = 2, pad: Any = 0, **kwargs: Any) -> Any:
        """`X:tensor -> Y` Pads images by `pad`, then makes a batch of each position within a square of `block_size`."""
    def SparseAdadelta(self, inputs: Any = (), outputs: Any = None, *, epsilon: Any = 1e-05, decay: Any = 0.95, skip_repeats: Any = False, **kwargs: Any) -> Any:
        """`param squares steps indices:int grad lr:scalar -> param squares steps` `Adadelta` on the listed rows."""
    def SparseAdagrad(self, inputs: Any = (), outputs: Any = None, *, epsilon: Any = 1e-05, decay: Any = 1.0, weight_decay: Any = 0.0, skip_repeats: Any = False, **kwargs: Any) -> Any:
        """`param squares indices:int grad lr:scalar -> param squares` `Adagrad` on the listed rows."""
    def SparseAdam(self, inputs: Any = (), outputs: Any = None, *, beta1: Any = 0.9, beta2: Any = 0.999, epsilon: Any = 1e-05, skip_repeats: Any = False, enableRAdam: Any = False, **kwargs: Any) -> Any:
        """`param first second indices:int grad lr:scalar iteration:int -> param first second direction?` `Adam` on the listed rows; with `enableRAdam`, rectified Adam."""
    def SparseAdamW(self, inputs: Any = (), outputs: Any = None, *, beta1: Any = 0.9, beta2: Any = 0.999, epsilon: Any = 1e-08, weight_decay: Any = 0.0, skip_repeats: Any = False, **kwargs: Any) -> Any:
        """`param first second indices:int grad lr:scalar c1:scalar c2:scalar -> param first second` `AdamW` on the listed rows."""
    def SparseAveragePool(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`features neighbors_index:int neighbors_row_splits:int coords:shape? -> Y` Each channel's mean over the inputs that a row links to; 0 for a row without links."""
    def SparseConv(self, inputs: Any = (), outputs: Any = None, *, normalize: Any = False, max_temp_mem_MB: Any = 64, **kwargs: Any) -> Any:
        """`filter features inp_importance:tensor neighbors_index:int neighbors_kernel_index:tensor neighbors_importance:tensor neighbors_row_splits:int coords:shape? bias? -> Y` `Y[o] = bias + sum(c * features[i] @ filter[k])`, over the links `(i, k)` of row `o`."""
    def SparseConvTranspose(self, inputs: Any = (), outputs: Any = None, *, normalize: Any = False, max_temp_mem_MB: Any = 64, **kwargs: Any) -> Any:
        """`filter out_importance:tensor features inp_neighbors_index:shape inp_neighbors_importance_sum:tensor inp_neighbors_row_splits:tensor neighbors_index:int neighbors_kernel_index:tensor neighbors_importance:tensor neighbors_row_splits:int coords:shape? bias? -> Y` `SparseConv`, with an importance per output row and `normalize` per input row."""
    def SparseFtrl(self, inputs: Any = (), outputs: Any = None, *, alpha: Any = 0.005, beta: Any = 1.0, lambda1: Any = 0.001, lambda2: Any = 0.001, skip_repeats: Any = False, **kwargs: Any) -> Any:
        """`param state indices:int grad alpha:scalar? -> param state` `Ftrl` on the listed rows."""
    def SparseGlobalPool(self, inputs: Any = (), outputs: Any = None, *, mode: Any = 'average', batch_size: Any = None, **kwargs: Any) -> Any:
        """`features coords:int -> Y` Each channel's mean or maximum over each batch item's sites; 0 for an item without any."""
    def SparseLengthsMax(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X indices:int lengths:int -> Y` The maximum of the rows of `X` at each segment of `indices`. Tied rows share its gradient."""
    def SparseLengthsMean(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X indices:int lengths:int -> Y` The sum or mean of the rows of `X` at each segment of `indices`. Its gradient is sparse."""
    def SparseLengthsMean2BitRowwiseSparse(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor indices:int lengths:int mapping:int -> Y` `SparseLengthsSum` or `SparseLengthsMean` over a fused quantised table that lacks some rows."""
    def SparseLengthsMean4BitRowwiseSparse(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor indices:int lengths:int mapping:int -> Y` `SparseLengthsSum` or `SparseLengthsMean` over a fused quantised table that lacks some rows."""
    def SparseLengthsMean8BitRowwiseSparse(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor indices:int lengths:int mapping:int -> Y` `SparseLengthsSum` or `SparseLengthsMean` over a fused quantised table that lacks some rows."""
    def SparseLengthsMean8BitsRowwise(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor indices:int lengths:int scale_bias -> Y` `SparseLengthsSum` or `SparseLengthsMean` over `FloatToRowwiseQuantized8Bits`'s outputs."""
    def SparseLengthsMeanFused2BitRowwise(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor indices:int lengths:int -> Y` `SparseLengthsSum` or `SparseLengthsMean` over a fused quantised table."""
    def SparseLengthsMeanFused4BitRowwise(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor indices:int lengths:int -> Y` `SparseLengthsSum` or `SparseLengthsMean` over a fused quantised table."""
    def SparseLengthsMeanFused8BitRowwise(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor indices:int lengths:int -> Y` `SparseLengthsSum` or `SparseLengthsMean` over a fused quantised table."""
    def SparseLengthsPositionalWeightedSum(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X weights indices:int lengths:int -> Y` `SparseLengthsSum` with a weight for each position within a segment."""
    def SparseLengthsSum(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X indices:int lengths:int -> Y` The sum or mean of the rows of `X` at each segment of `indices`. Its gradient is sparse."""
    def SparseLengthsSum2BitRowwiseSparse(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor indices:int lengths:int mapping:int -> Y` `SparseLengthsSum` or `SparseLengthsMean` over a fused quantised table that lacks some rows."""
    def SparseLengthsSum4BitRowwiseSparse(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor indices:int lengths:int mapping:int -> Y` `SparseLengthsSum` or `SparseLengthsMean` over a fused quantised table that lacks some rows."""
    def SparseLengthsSum8BitRowwiseSparse(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor indices:int lengths:int mapping:int -> Y` `SparseLengthsSum` or `SparseLengthsMean` over a fused quantised table that lacks some rows."""
    def SparseLengthsSum8BitsRowwise(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor indices:int lengths:int scale_bias -> Y` `SparseLengthsSum` or `SparseLengthsMean` over `FloatToRowwiseQuantized8Bits`'s outputs."""
    def SparseLengthsSumFused2BitRowwise(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor indices:int lengths:int -> Y` `SparseLengthsSum` or `SparseLengthsMean` over a fused quantised table."""
    def SparseLengthsSumFused4BitRowwise(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor indices:int lengths:int -> Y` `SparseLengthsSum` or `SparseLengthsMean` over a fused quantised table."""
    def SparseLengthsSumFused8BitRowwise(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor indices:int lengths:int -> Y` `SparseLengthsSum` or `SparseLengthsMean` over a fused quantised table."""
    def SparseLengthsSumSparseLookup(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`indices:int lengths:int mapping:int weights? -> indices lengths weights?` Renumbers an embedding sum's indices for a pruned table, dropping those mapped to -1."""
    def SparseLengthsWeightedMean8BitsRowwise(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor weights indices:int lengths:int scale_bias -> Y` The weighted sum or mean of segments of `FloatToRowwiseQuantized8Bits`'s rows."""
    def SparseLengthsWeightedSum(self, inputs: Any = (), outputs: Any = None, *, grad_on_weights: Any = False, **kwargs: Any) -> Any:
        """`X weights indices:int lengths:int -> Y` `SparseLengthsSum` with a weight for each index. With `grad_on_weights` those get one too."""
    def SparseLengthsWeightedSum2BitRowwiseSparse(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor weights indices:int lengths:int mapping:int -> Y` `SparseLengthsWeightedSum` over a fused quantised table that lacks some rows."""
    def SparseLengthsWeightedSum4BitRowwiseSparse(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor weights indices:int lengths:int mapping:int -> Y` `SparseLengthsWeightedSum` over a fused quantised table that lacks some rows."""
    def SparseLengthsWeightedSum8BitRowwiseSparse(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor weights indices:int lengths:int mapping:int -> Y` `SparseLengthsWeightedSum` over a fused quantised table that lacks some rows."""
    def SparseLengthsWeightedSum8BitsRowwise(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor weights indices:int lengths:int scale_bias -> Y` The weighted sum or mean of segments of `FloatToRowwiseQuantized8Bits`'s rows."""
    def SparseLengthsWeightedSumFused2BitRowwise(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor weights indices:int lengths:int -> Y` `SparseLengthsWeightedSum` over a fused quantised table."""
    def SparseLengthsWeightedSumFused4BitRowwise(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor weights indices:int lengths:int -> Y` `SparseLengthsWeightedSum` over a fused quantised table."""
    def SparseLengthsWeightedSumFused8BitRowwise(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor weights indices:int lengths:int -> Y` `SparseLengthsWeightedSum` over a fused quantised table."""
    def SparseLpRegularizer(self, inputs: Any = (), outputs: Any = None, *, skip_repeats: Any = False, p: Any = 2.0, reg_lambda: Any = 1e-05, **kwargs: Any) -> Any:
        """`param indices:int grad:shape? -> param` Moves the listed rows towards 0: by `reg_lambda` if `p` is 1, by that share if it is 2."""
    def SparseMaxPool(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`features neighbors_index:int neighbors_row_splits:int coords:shape? -> Y` Each channel's maximum over the inputs that a row links to; 0 for a row without links."""
    def SparseMomentumSGDUpdate(self, inputs: Any = (), outputs: Any = None, *, momentum: Any = 0.0, nesterov: Any = False, skip_repeats: Any = False, **kwargs: Any) -> Any:
        """`grad moment lr:scalar param indices:int -> step moment param` `MomentumSGDUpdate` on the listed rows."""
    def SparseNormalize(self, inputs: Any = (), outputs: Any = None, *, skip_repeats: Any = False, use_max_norm: Any = True, norm: Any = 1.0, **kwargs: Any) -> Any:
        """`param indices:int grad:shape? -> param` Scales the listed rows to the 2-norm `norm`: with `use_max_norm`, only the longer ones."""
    def SparseSortedSegmentMean(self, inputs: Any = (), outputs: Any = None, *, num_segments: Any = -1, **kwargs: Any) -> Any:
        """`X indices:int segment_ids:int -> Y` The sum or mean, by segment id, of the rows `indices` of `X`. Its gradient is sparse."""
    def SparseSortedSegmentSum(self, inputs: Any = (), outputs: Any = None, *, num_segments: Any = -1, **kwargs: Any) -> Any:
        """`X indices:int segment_ids:int -> Y` The sum or mean, by segment id, of the rows `indices` of `X`. Its gradient is sparse."""
    def SparseSortedSegmentWeightedSum(self, inputs: Any = (), outputs: Any = None, *, grad_on_weights: Any = False, num_segments: Any = -1, **kwargs: Any) -> Any:
        """`X weights indices:int segment_ids:int -> Y` The weighted sum, by segment id, of the rows `indices` of `X`. Its gradient is sparse."""
    def SparseStorm(self, inputs: Any = (), outputs: Any = None, *, momentum: Any = 10.0, beta: Any = 0.1, skip_repeats: Any = False, **kwargs: Any) -> Any:
        """`param moment total:scalar grad indices:int lr:scalar -> param moment total` `Storm` on the listed rows."""
    def SparseToDense(self, inputs: Any = (), outputs: Any = None, *, output_first_dim: Any = 0, **kwargs: Any) -> Any:
        """`indices:int values:number like:tensor? -> Y` Adds each row of `values` into the row `indices` of a tensor of zeros."""
    def SparseToDenseMask(self, inputs: Any = (), outputs: Any = None, *, mask: Any = ..., **kwargs: Any) -> Any:
        """`indices:int values:tensor default:tensor lengths:int? -> Y present?` For each id in `mask`, the last row of `values` with that index, or else `default`."""
    def SparseUnsortedSegmentMean(self, inputs: Any = (), outputs: Any = None, *, num_segments: Any = -1, **kwargs: Any) -> Any:
        """`X indices:int segment_ids:int -> Y` The sum or mean, by segment id, of the rows `indices` of `X`. Its gradient is sparse."""
    def SparseUnsortedSegmentSum(self, inputs: Any = (), outputs: Any = None, *, num_segments: Any = -1, **kwargs: Any) -> Any:
        """`X indices:int segment_ids:int -> Y` The sum or mean, by segment id, of the rows `indices` of `X`. Its gradient is sparse."""
    def SparseUnsortedSegmentWeightedSum(self, inputs: Any = (), outputs: Any = None, *, grad_on_weights: Any = False, num_segments: Any = -1, **kwargs: Any) -> Any:
        """`X weights indices:int segment_ids:int -> Y` The weighted sum, by segment id, of the rows `indices` of `X`. Its gradient is sparse."""
    def SparseWngrad(self, inputs: Any = (), outputs: Any = None, *, skip_repeats: Any = False, epsilon: Any = 1e-05, **kwargs: Any) -> Any:
        """`param divisor:scalar indices:int grad lr:scalar -> param divisor` `Wngrad` on the listed rows, except that `divisor` grows by `sum(grad**2) / divisor`."""
    def SpatialBN(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', is_test: Any = False, epsilon: Any = 1e-05, momentum: Any = 0.9, num_batches: Any = 1, **kwargs: Any) -> Any:
        """`X scale bias mean var sums? squares? -> Y mean_out? var_out? saved_mean? saved_inv_std?` Batch normalisation over every axis but the channels'."""
    def SpatialNarrowAs(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`A:tensor B:shape -> C` The top left corner of `A`, with the height and width of `B`."""
    def SpatialSoftmaxWithLoss(self, inputs: Any = (), outputs: Any = None, *, scale: Any = 1.0, **kwargs: Any) -> Any:
        """`X label:int weight? -> P loss` The softmax `P` over the channels of NCHW scores, and its mean cross-entropy over pixels."""
    def Split(self, inputs: Any = (), outputs: Any = None, *, axis: Any = None, add_axis: Any = False, order: Any = 'NCHW', split: Any = (), **kwargs: Any) -> Any:
        """`X:tensor sizes:sizes? -> Y*` `X` cut along an axis into the sizes in `split` or the second input, or else equally."""
    def SplitByLengths(self, inputs: Any = (), outputs: Any = None, *, axis: Any = None, add_axis: Any = False, order: Any = 'NCHW', use_scaling_lengths: Any = False, **kwargs: Any) -> Any:
        """`X:tensor lengths:sizes -> Y*` `X` cut along an axis. Each output takes an equal number of the segments in `lengths`."""
    def Sqr(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` `X * X`."""
    def Sqrt(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` The square root."""
    def SquareRootDivide(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X scale:number -> Y` Each row of `X` divided by the square root of its `scale`, unless that is 0."""
    def SquaredL2Distance(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`A B -> Y` Half the squared distance between each row of `A` and of `B`."""
    def Squeeze(self, inputs: Any = (), outputs: Any = None, *, dims: Any = ..., **kwargs: Any) -> Any:
        """`X:tensor -> Y` `X` without the axes `dims`, which must have size 1."""
    def StopGradient(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:any -> Y` `X`, with no gradient flowing back."""
    def Storm(self, inputs: Any = (), outputs: Any = None, *, momentum: Any = 10.0, beta: Any = 0.1, **kwargs: Any) -> Any:
        """`param moment total:scalar grad lr:scalar -> param moment total` Adds `rate * moment`, where `rate = lr / (beta + total) ** (1/3)`."""
    def StringEndsWith(self, inputs: Any = (), outputs: Any = None, *, suffix: Any = '', **kwargs: Any) -> Any:
        """`X:any -> Y` Whether each string ends with `suffix`."""
    def StringEquals(self, inputs: Any = (), outputs: Any = None, *, text: Any = '', **kwargs: Any) -> Any:
        """`X:any -> Y` Whether each string is `text`."""
    def StringJoin(self, inputs: Any = (), outputs: Any = None, *, delimiter: Any = ',', axis: Any = 0, **kwargs: Any) -> Any:
        """`X:any -> Y` A string for each row, or with `axis=1` each column: every element, then `delimiter`."""
    def StringPrefix(self, inputs: Any = (), outputs: Any = None, *, length: Any = 3, **kwargs: Any) -> Any:
        """`X:any -> Y` The first `length` bytes of each string."""
    def StringStartsWith(self, inputs: Any = (), outputs: Any = None, *, prefix: Any = '', **kwargs: Any) -> Any:
        """`X:any -> Y` Whether each string starts with `prefix`."""
    def StringSuffix(self, inputs: Any = (), outputs: Any = None, *, length: Any = 3, **kwargs: Any) -> Any:
        """`X:any -> Y` The last `length` bytes of each string."""
    def StumpFunc(self, inputs: Any = (), outputs: Any = None, *, threshold: Any = 0.0, low_value: Any = 0.0, high_value: Any = 0.0, **kwargs: Any) -> Any:
        """`X -> Y` `low_value` where `X` is at most `threshold`, and `high_value` elsewhere."""
    def StumpFuncIndex(self, inputs: Any = (), outputs: Any = None, *, threshold: Any = 0.0, **kwargs: Any) -> Any:
        """`X -> low high` The flat indices at which `X` is at most `threshold`, and the others."""
    def Sub(self, inputs: Any = (), outputs: Any = None, *, broadcast: Any = False, axis: Any = -1, axis_str: Any = '', order: Any = 'NCHW', **kwargs: Any) -> Any:
        """`A:number B:number -> Y` `A - B`."""
    def Sum(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:number* -> Y` The sum of tensors of one shape."""
    def SumElements(self, inputs: Any = (), outputs: Any = None, *, average: Any = False, **kwargs: Any) -> Any:
        """`X:number -> Y` The sum of all elements, or their mean with `average`."""
    def SumElementsInt(self, inputs: Any = (), outputs: Any = None, *, average: Any = False, **kwargs: Any) -> Any:
        """`X:number -> Y` The sum of all elements, or their mean with `average`."""
    def SumInt(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:number* -> Y` The sum of tensors of one shape."""
    def SumReduceLike(self, inputs: Any = (), outputs: Any = None, *, broadcast: Any = True, axis: Any = -1, axis_str: Any = '', order: Any = 'NCHW', **kwargs: Any) -> Any:
        """`A B:shape -> Y` `A` summed down to the shape of `B`, which lines up with it at `axis` or at the end."""
    def SumRelu(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X* -> Y` The sum of tensors of one shape, or 0 where it is negative."""
    def SumSqrElements(self, inputs: Any = (), outputs: Any = None, *, average: Any = False, **kwargs: Any) -> Any:
        """`X -> Y` The sum of all elements' squares, or their mean with `average`."""
    def Summarize(self, inputs: Any = (), outputs: Any = None, *, to_file: Any = False, **kwargs: Any) -> Any:
        """`X -> Y?` The minimum, maximum, mean and sample standard deviation of `X`."""
    def Swish(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` `X * sigmoid(X)`."""
    def Tan(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` The tangent."""
    def Tanh(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X -> Y` The hyperbolic tangent."""
    def TensorProtosDBInput(self, inputs: Any = (), outputs: Any = None, *, batch_size: Any = 0, no_prefetch: Any = False, **kwargs: Any) -> Any:
        """`reader:any -> outputs*` The next `batch_size` records, each a `TensorProtos`, stacked into one output per tensor."""
    def ThresholdedRelu(self, inputs: Any = (), outputs: Any = None, *, alpha: Any = 1.0, **kwargs: Any) -> Any:
        """`X -> Y` `X` where it is above `alpha`, else 0."""
    def ThrowException(self, inputs: Any = (), outputs: Any = None, *, message: Any = 'the net asked to stop here.', **kwargs: Any) -> Any:
        """`->` Stops the net, with `message`."""
    def Tile(self, inputs: Any = (), outputs: Any = None, *, tiles: Any = None, axis: Any = 0, **kwargs: Any) -> Any:
        """`X:tensor tiles:sizes? axis:sizes? -> Y` `tiles` copies of `X`, joined along `axis`. Both are arguments or inputs."""
    def TimerBegin(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`-> timer` A timer that starts now."""
    def TimerEnd(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`timer:any -> nanoseconds?` The time since `TimerBegin`: a scalar, or from `TimerGetAndEnd` a vector of one."""
    def TimerGet(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`timer:any -> nanoseconds?` The time since `TimerBegin`: a scalar, or from `TimerGetAndEnd` a vector of one."""
    def TimerGetAndEnd(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`timer:any -> nanoseconds?` The time since `TimerBegin`: a scalar, or from `TimerGetAndEnd` a vector of one."""
    def TopK(self, inputs: Any = (), outputs: Any = None, *, k: Any = None, axis: Any = -1, **kwargs: Any) -> Any:
        """`X:number k:sizes? -> values indices? flat_indices?` The `k` largest values along `axis`, in order. A tie goes to the lower index."""
    def Transpose(self, inputs: Any = (), outputs: Any = None, *, axes: Any = (), **kwargs: Any) -> Any:
        """`X:tensor -> Y` `X` with its axes in the order `axes`, or reversed."""
    def UniformFill(self, inputs: Any = (), outputs: Any = None, *, shape: Any = (), extra_shape: Any = (), input_as_shape: Any = False, min: Any = 0.0, max: Any = 1.0, **kwargs: Any) -> Any:
        """`like:shape? min:scalar? max:scalar? -> Y` Uniform values between `min` and `max`, which are arguments or else inputs."""
    def UniformIntFill(self, inputs: Any = (), outputs: Any = None, *, shape: Any = (), extra_shape: Any = (), input_as_shape: Any = False, min: Any = 0, max: Any = 1, **kwargs: Any) -> Any:
        """`like:shape? min:sizes? max:sizes? -> Y` Uniform int32 values from `min` to `max`, both included: arguments or else inputs."""
    def Unique(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:number -> values remapping?` The distinct values of `X` in rising order, and each element's int32 index among them."""
    def UniqueUniformFill(self, inputs: Any = (), outputs: Any = None, *, shape: Any = (), extra_shape: Any = (), input_as_shape: Any = False, min: Any = ..., max: Any = ..., dtype: Any = None, **kwargs: Any) -> Any:
        """`like:shape? avoid:sizes? -> Y` Different integers from `min` to `max`, both included, and none of those in `avoid`."""
    def UniteSites(self, inputs: Any = (), outputs: Any = None, *, spatial_shape: Any = ..., **kwargs: Any) -> Any:
        """`coords:int* -> united rows*` The sorted sites that any input lists, and for each input their rows in it, or -1."""
    def UnpackRNNSequence(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor lengths:int -> Y` The inverse of `PackRNNSequence`."""
    def UnpackSegments(self, inputs: Any = (), outputs: Any = None, *, max_length: Any = -1, **kwargs: Any) -> Any:
        """`lengths:int X:tensor -> Y` The inverse of `PackSegments`. With `max_length`, no segment is longer than that."""
    def Unscale(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`grad scale:scalar -> unscaled` `grad / scale`, never in half storage."""
    def UnsortedSegmentMean(self, inputs: Any = (), outputs: Any = None, *, num_segments: Any = -1, **kwargs: Any) -> Any:
        """`X segment_ids:int -> Y` The sum or mean of the rows with each segment id. Sorted ids count up from 0 without gaps."""
    def UnsortedSegmentSum(self, inputs: Any = (), outputs: Any = None, *, num_segments: Any = -1, **kwargs: Any) -> Any:
        """`X segment_ids:int -> Y` The sum or mean of the rows with each segment id. Sorted ids count up from 0 without gaps."""
    def UnsortedSegmentWeightedSum(self, inputs: Any = (), outputs: Any = None, *, grad_on_weights: Any = False, num_segments: Any = -1, **kwargs: Any) -> Any:
        """`X weights segment_ids:int -> Y` The sum of the rows with each segment id, each multiplied by its weight."""
    def UpdateLossScale(self, inputs: Any = (), outputs: Any = None, *, interval: Any = 200, min_scale: Any = 6.103515625e-05, max_scale: Any = 16777216.0, **kwargs: Any) -> Any:
        """`scale:scalar good_steps:int overflow:tensor -> scale good_steps` Halves `scale` after an overflow, and doubles it after `interval` steps without one."""
    def UpsampleBilinear(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', height_scale: Any = 1.0, width_scale: Any = 1.0, **kwargs: Any) -> Any:
        """`X scales? -> Y` Images scaled as by `ResizeNearest`, but interpolated, with the corner pixels aligned."""
    def UpsampleNearest(self, inputs: Any = (), outputs: Any = None, *, order: Any = 'NCHW', height_scale: Any = 1.0, width_scale: Any = 1.0, scale: Any = 2, **kwargs: Any) -> Any:
        """`X -> Y` Detectron's `ResizeNearest`: each pixel repeated `scale` times along both axes."""
    def VariableLengthSequencePadding(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:tensor lengths:int -> Y` Zeroes each sequence of `X`, whose axes are time and batch, past its length."""
    def Voxelize(self, inputs: Any = (), outputs: Any = None, *, spatial_shape: Any = ..., voxel_size: Any = ..., origin: Any = (0.0,), drop_outside: Any = False, exact: Any = None, **kwargs: Any) -> Any:
        """`points batch:int? -> coords neighbors_index neighbors_row_splits site_of_point?` The sorted cells that hold points, and for each a row that links to its points."""
    def WaitAllreduce(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`transfer:any X:shape* -> Y*` The results of an `Allreduce` with `bucket`, one for each `X` that it was given."""
    def WallClockTime(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`-> nanoseconds` The time since 1970."""
    def WeightScale(self, inputs: Any = (), outputs: Any = None, *, stepsize: Any = 9223372036854775807, upper_bound_iter: Any = 9223372036854775807, scale: Any = 1.0, **kwargs: Any) -> Any:
        """`X iteration:int -> Y` `X * scale` when `iteration + 1` is a multiple of `stepsize` below `upper_bound_iter`."""
    def WeightedMultiSampling(self, inputs: Any = (), outputs: Any = None, *, num_samples: Any = None, **kwargs: Any) -> Any:
        """`totals like:shape? -> indices` Random indices into a vector of running totals of weights."""
    def WeightedSample(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`weights values? -> indices values?` A random column for each row of `weights`, and the element of `values` there."""
    def WeightedSigmoidCrossEntropyWithLogits(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X target weight -> Y` The binary cross-entropy of `sigmoid(X)` times `weight`, averaged over the last axis."""
    def WeightedSum(self, inputs: Any = (), outputs: Any = None, *, grad_on_w: Any = False, **kwargs: Any) -> Any:
        """`X* -> Y` `X0 * w0 + X1 * w1 + ...` from the inputs `X0, w0, X1, w1, ...`. Each weight is one number."""
    def Where(self, inputs: Any = (), outputs: Any = None, *, broadcast_on_rows: Any = False, **kwargs: Any) -> Any:
        """`condition:tensor A:any B:any -> Y` `A` where `condition` holds, else `B`. With `broadcast_on_rows` it chooses whole rows."""
    def While(self, inputs: Any = (), outputs: Any = None, *, has_tape: Any = False, loop_net: Any = ..., cond_net: Any = None, **kwargs: Any) -> Any:
        """`inputs:any* -> outputs:any?*` Runs `loop_net` for as long as the one bool in its first input is true."""
    def Wngrad(self, inputs: Any = (), outputs: Any = None, *, epsilon: Any = 1e-05, **kwargs: Any) -> Any:
        """`param divisor:scalar grad lr:scalar -> param divisor rate? update?` Adds `lr * grad / (divisor + epsilon)`; `divisor` grows by `sum(grad**2)` over the same."""
    def XavierFill(self, inputs: Any = (), outputs: Any = None, *, shape: Any = (), extra_shape: Any = (), input_as_shape: Any = False, **kwargs: Any) -> Any:
        """`like:shape? -> Y` Uniform values within `sqrt(3 / fan_in)`, where `fan_in = size / shape[0]`."""
    def Xor(self, inputs: Any = (), outputs: Any = None, *, broadcast: Any = False, axis: Any = -1, axis_str: Any = '', order: Any = 'NCHW', **kwargs: Any) -> Any:
        """`A:tensor B:tensor -> Y` The and, or, or exclusive or of two bool tensors."""
    def YellowFin(self, inputs: Any = (), outputs: Any = None, *, beta: Any = 0.999, curv_win_width: Any = 20, epsilon: Any = 1e-06, nesterov: Any = False, zero_debias: Any = True, **kwargs: Any) -> Any:
        """`param moment lr:scalar mu:scalar window grad_mean square_mean statistics grad iteration:int -> param moment lr:scalar mu:scalar window grad_mean square_mean statistics` A step of momentum SGD, and then a new `lr` and momentum `mu` from the gradients so far."""
    def ZeroGradient(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`X:shape ->` Does nothing. Caffe2 marks unused outputs with it, whose gradients here are zero anyway."""
    def ZerosLike(self, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """`like:tensor -> Y` Zeros of the input's shape and type."""
