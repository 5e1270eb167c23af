"""The names of `tf.compat.v1` that are not simply those of `tf`.

Each namespace maps a home to the names that come from it. A home is a module below `_src`, a
namespace of `tf`, or one of `old`, which is `tf.compat.v1` itself. An entry is `name` or
`name=original`. In brackets after it are the older parameters in order: `old>new` for one that
was renamed, and `-old` for one that has no effect on results.
"""

_REDUCTIONS = " ".join(
    f"reduce_{kind}(input_tensor axis keepdims name reduction_indices>axis keep_dims>keepdims)"
    for kind in ("all", "any", "logsumexp", "max", "mean", "min", "prod", "sum")
)
_ARG = "argmax(input axis name dimension>axis output_type) argmin(input axis name dimension>axis output_type)"
_SOFTMAX = "softmax(logits axis name dim>axis) log_softmax(logits axis name dim>axis)"
_NORM = "norm(tensor ord axis keepdims name keep_dims>keepdims)"
_ASSERTS = """assert_equal assert_greater assert_greater_equal assert_less assert_less_equal assert_near assert_negative
    assert_non_negative assert_non_positive assert_none_equal assert_positive assert_rank assert_rank_at_least
    assert_rank_in"""
_TESTS = "is_finite is_inf is_nan is_non_decreasing is_strictly_increasing"
_SEGMENTS = " ".join(
    f"segment_{kind}(data indices segment_ids name num_segments sparse_gradient)" for kind in ("mean", "sqrt_n", "sum")
)
_POOL = "(value>input ksize strides padding data_format name input)"
_SIGNATURES = """build_signature_def classification_signature_def is_valid_signature predict_signature_def
    regression_signature_def"""
_TENSOR_INFO = "build_tensor_info get_tensor_from_tensor_info"

NAMES: dict[str, dict[str, str]] = {
    "": {
        "api.session": "Session InteractiveSession SparseTensorValue get_default_session",
        "base.tensor_shape": "Dimension",
        "api.functional": "foldl foldr map_fn scan",
        "v1.graphs": """GraphKeys add_to_collection add_to_collections colocate_with device get_collection
            get_collection_ref get_default_graph name_scope placeholder placeholder_with_default reset_default_graph
            sparse_placeholder""",
        "v1.modes": """control_flow_v2_enabled disable_control_flow_v2 disable_eager_execution
            disable_resource_variables disable_tensor_equality disable_v2_behavior disable_v2_tensorshape
            enable_control_flow_v2 enable_eager_execution enable_resource_variables enable_tensor_equality
            enable_v2_behavior enable_v2_tensorshape executing_eagerly_outside_functions resource_variables_enabled""",
        "v1.variables": """Variable all_variables=global_variables assert_variables_initialized assign assign_add
            assign_sub batch_scatter_update count_up_to global_variables global_variables_initializer
            initialize_all_tables=tables_initializer initialize_all_variables=global_variables_initializer
            initialize_local_variables=local_variables_initializer initialize_variables=variables_initializer
            is_variable_initialized local_variables local_variables_initializer model_variables
            moving_average_variables report_uninitialized_variables scatter_add scatter_div scatter_max scatter_min
            scatter_mul scatter_nd_add scatter_nd_sub scatter_nd_update scatter_sub scatter_update tables_initializer
            trainable_variables variables_initializer""",
        "v1.variable_scopes": """AUTO_REUSE VariableScope get_local_variable get_variable get_variable_scope
            make_template no_regularizer variable_scope""",
        "v1.wrapping": "wrap_function",
        "v1.initializers": """constant_initializer=Constant glorot_normal_initializer=GlorotNormal
            glorot_uniform_initializer=GlorotUniform ones_initializer=Ones orthogonal_initializer=Orthogonal
            random_normal_initializer=RandomNormal random_uniform_initializer=RandomUniform
            truncated_normal_initializer=TruncatedNormal uniform_unit_scaling_initializer=UniformUnitScaling
            variance_scaling_initializer=VarianceScaling zeros_initializer=Zeros""",
        "v1.arrays": f"""Print add_check_numerics_ops arg_max arg_min batch_gather batch_to_space case
            clip_by_average_norm cond constant convert_to_tensor_or_indexed_slices convert_to_tensor_or_sparse_tensor
            div py_func setdiff1d space_to_batch sparse_matmul sparse_to_dense string_split to_bfloat16 to_complex128
            to_complex64 to_double to_float to_int32 to_int64 where while_loop {_ASSERTS}""",
        "v1.flags": "flags",
        "protos.config": "ConfigProto GPUOptions GraphOptions OptimizerOptions RunMetadata RunOptions",
        "protos.graph": "AttrValue GraphDef NameAttrList NodeDef",
        "protos.saved_model": "MetaGraphDef TensorInfo",
        "protos.summary": "Event HistogramProto LogMessage SessionLog Summary SummaryMetadata",
        "tf": f"""{_REDUCTIONS} {_ARG} {_NORM} boolean_mask(tensor mask name axis)
            convert_to_tensor(value dtype name preferred_dtype>dtype_hint dtype_hint)
            expand_dims(input axis name dim>axis) gather(params indices validate_indices name axis batch_dims)
            gather_nd(params indices name batch_dims bad_indices_policy)
            gradients(ys xs grad_ys name -colocate_gradients_with_ops gate_gradients aggregation_method stop_gradients
                unconnected_gradients)
            hessians(ys xs name -colocate_gradients_with_ops gate_gradients aggregation_method)
            ones_like(tensor>input dtype name -optimize) zeros_like(tensor>input dtype name -optimize)
            pad(tensor paddings mode name constant_values) shape(input name out_type) size(input name out_type)
            reverse_sequence(input seq_lengths seq_axis batch_axis name seq_dim>seq_axis batch_dim>batch_axis)
            squeeze(input axis name squeeze_dims>axis) transpose(a perm name conjugate)
            tuple(tensors name control_inputs) NoGradient=no_gradient NotDifferentiable=no_gradient
            OpError=errors.OpError VERSION=version.VERSION GIT_VERSION=version.GIT_VERSION
            batch_to_space_nd=batch_to_space lin_space=linspace reverse_v2=reverse where_v2=where
            tensor_scatter_add=tensor_scatter_nd_add tensor_scatter_sub=tensor_scatter_nd_sub
            tensor_scatter_update=tensor_scatter_nd_update""",
        "tf.compat": "dimension_at_index dimension_value",
        "tf.math": f"""accumulate_n angle betainc ceil conj cumprod digamma div_no_nan=divide_no_nan erf erfc expm1
            floor_div=floordiv floordiv floormod igamma igammac imag invert_permutation lbeta lgamma log log1p
            log_sigmoid logical_xor mod polygamma real reciprocal rint rsqrt segment_max segment_mean segment_min
            segment_prod segment_sum squared_difference unsorted_segment_max unsorted_segment_mean unsorted_segment_min
            unsorted_segment_prod unsorted_segment_sqrt_n unsorted_segment_sum zeta {_TESTS}""",
        "tf.linalg": """cholesky cholesky_solve cross diag=tensor_diag diag_part=tensor_diag_part global_norm
            matrix_band_part=band_part matrix_determinant=det matrix_diag=diag matrix_diag_part=diag_part
            matrix_inverse=inv matrix_set_diag=set_diag matrix_solve=solve matrix_solve_ls=lstsq matrix_transpose
            matrix_triangular_solve=triangular_solve qr self_adjoint_eig=eigh self_adjoint_eigvals=eigvalsh svd
            trace""",
        "tf.debugging": """assert_integer assert_proper_iterable assert_same_float_dtype assert_type check_numerics
            is_numeric_tensor""",
        "tf.io": """FixedLenFeature FixedLenSequenceFeature SparseFeature VarLenFeature decode_base64 decode_compressed
            decode_json_example deserialize_many_sparse encode_base64 matching_files parse_single_sequence_example
            parse_tensor read_file serialize_tensor write_file""",
        "tf.quantization": """dequantize fake_quant_with_min_max_args fake_quant_with_min_max_args_gradient
            fake_quant_with_min_max_vars fake_quant_with_min_max_vars_gradient fake_quant_with_min_max_vars_per_channel
            fake_quant_with_min_max_vars_per_channel_gradient quantize""",
        "tf.queue": "FIFOQueue PaddingFIFOQueue QueueBase RandomShuffleQueue",
        "v1.pipelines": "ReaderBase TFRecordReader TextLineReader WholeFileReader",
        "tf.random": """random_gamma=gamma random_normal=normal random_shuffle=shuffle random_uniform=uniform
            set_random_seed=set_seed truncated_normal""",
        "tf.signal": "fft fft2d fft3d ifft ifft2d ifft3d",
        "tf.sparse": """sparse_fill_empty_rows=fill_empty_rows sparse_mask=mask sparse_maximum=maximum
            sparse_minimum=minimum sparse_reorder=reorder sparse_reset_shape=reset_shape sparse_reshape=reshape
            sparse_retain=retain sparse_slice=slice sparse_softmax=softmax
            sparse_tensor_dense_matmul=sparse_dense_matmul sparse_tensor_to_dense=to_dense
            sparse_to_indicator=to_indicator sparse_transpose=transpose""",
        "tf.strings": """regex_replace string_join=join string_strip=strip
            string_to_hash_bucket_fast=to_hash_bucket_fast string_to_hash_bucket_strong=to_hash_bucket_strong""",
        "old": """assert_scalar=debugging.assert_scalar bincount=math.bincount confusion_matrix=math.confusion_matrix
            count_nonzero=math.count_nonzero decode_csv=io.decode_csv decode_raw=io.decode_raw
            depth_to_space=nn.depth_to_space extract_image_patches=image.extract_image_patches get_seed=random.get_seed
            multinomial=random.multinomial parse_example=io.parse_example parse_single_example=io.parse_single_example
            random_crop=image.random_crop random_poisson=random.poisson reduce_join=strings.reduce_join
            serialize_many_sparse=io.serialize_many_sparse serialize_sparse=io.serialize_sparse
            space_to_depth=nn.space_to_depth sparse_add=sparse.add sparse_concat=sparse.concat
            sparse_reduce_max=sparse.reduce_max sparse_reduce_sum=sparse.reduce_sum
            sparse_segment_mean=sparse.segment_mean sparse_segment_sqrt_n=sparse.segment_sqrt_n
            sparse_segment_sum=sparse.segment_sum sparse_split=sparse.split
            string_to_hash_bucket=strings.to_hash_bucket string_to_number=strings.to_number substr=strings.substr
            verify_tensor_all_finite=debugging.assert_all_finite""",
    },
    "app": {"v1.flags": "flags run"},
    "autograph": {
        "tf.autograph": """to_code(entity recursive -arg_values -arg_types -indentation experimental_optional_features)
            to_graph(entity recursive -arg_values -arg_types experimental_optional_features)"""
    },
    "data": {
        "v1.data": """Iterator get_output_classes get_output_shapes get_output_types make_initializable_iterator
            make_one_shot_iterator Dataset FixedLengthRecordDataset TFRecordDataset TextLineDataset"""
    },
    "data.experimental": {"v1.data": "CsvDataset make_csv_dataset"},
    "debugging": {
        "v1.arrays": _ASSERTS,
        "tf.math": _TESTS,
        "tf.debugging": "assert_all_finite(t>x msg>message name x message) assert_scalar(tensor name message)",
    },
    "dtypes": {"tf.strings": "as_string"},
    "experimental": {"v1.modes": "output_all_intermediates"},
    "feature_column": {
        "v1.feature_columns": "input_layer linear_model",
        "api.feature_columns": """categorical_column_with_vocabulary_file=old_vocabulary_file_column
            shared_embedding_columns=shared_embeddings""",
    },
    "gfile": {
        "tf.io.gfile": """Copy=copy(oldpath>src newpath>dst overwrite) DeleteRecursively=rmtree(dirname>path)
            Exists=exists(filename>path) FastGFile=GFile GFile Glob=glob(filename>pattern)
            IsDirectory=isdir(dirname>path) ListDirectory=listdir(dirname>path) MakeDirs=makedirs(dirname>path)
            MkDir=mkdir(dirname>path) Open=GFile Remove=remove(filename>path)
            Rename=rename(oldname>src newname>dst overwrite) Stat=stat(filename>path) Walk=walk(top in_order>topdown)"""
    },
    "graph_util": {
        "formats.graphs.rewriting": """convert_variables_to_constants extract_sub_graph remove_training_nodes
            tensor_shape_from_node_def_name"""
    },
    "image": {
        "v1.images": """ResizeMethod extract_glimpse resize=resize_images resize_area resize_bicubic resize_bilinear
            resize_images resize_nearest_neighbor sample_distorted_bounding_box""",
        "tf.image": """crop_and_resize(image boxes box_ind>box_indices crop_size method extrapolation_value name
                box_indices)
            draw_bounding_boxes(images boxes name colors) resize_image_with_crop_or_pad=resize_with_crop_or_pad
            extract_image_patches=extract_patches(images ksizes>sizes strides rates padding name sizes)
            transpose_image=transpose""",
    },
    "initializers": {
        "v1.initializers": """constant=Constant glorot_normal=GlorotNormal glorot_uniform=GlorotUniform he_normal
            he_uniform identity=Identity lecun_normal lecun_uniform ones=Ones orthogonal=Orthogonal
            random_normal=RandomNormal random_uniform=RandomUniform truncated_normal=TruncatedNormal
            uniform_unit_scaling=UniformUnitScaling variance_scaling=VarianceScaling zeros=Zeros""",
        "v1.variables": """global_variables=global_variables_initializer local_variables=local_variables_initializer
            tables_initializer variables=variables_initializer""",
    },
    "io": {
        "v1.data": "TFRecordCompressionType tf_record_iterator",
        "v1.pipelines": "match_filenames_once",
        "tf.queue": "PaddingFIFOQueue QueueBase RandomShuffleQueue",
        "tf.io": """decode_csv(records record_defaults field_delim use_quote_delim name na_value select_cols)
            decode_raw(input_bytes out_type little_endian name bytes>input_bytes)
            parse_example(serialized features name example_names)
            parse_single_example(serialized features name example_names)
            serialize_many_sparse(sp_input name out_type) serialize_sparse(sp_input name out_type)""",
    },
    "linalg": {"tf.linalg": f"{_NORM} transpose=matrix_transpose"},
    "lite": {"v1.lite": "TFLiteConverter TocoConverter=TFLiteConverter"},
    "lite.constants": {"v1.lite": "FLOAT FLOAT16 GRAPHVIZ_DOT INT16 INT32 INT64 INT8 QUANTIZED_UINT8 STRING TFLITE"},
    "logging": {
        "v1.logging": """DEBUG ERROR FATAL INFO WARN debug error fatal flush get_verbosity info log log_every_n
            log_first_n log_if set_verbosity vlog=log warn=warning warning"""
    },
    "losses": {
        "v1.losses": """Reduction absolute_difference add_loss compute_weighted_loss cosine_distance get_losses
            get_regularization_loss get_regularization_losses get_total_loss hinge_loss huber_loss log_loss
            mean_squared_error sigmoid_cross_entropy softmax_cross_entropy sparse_softmax_cross_entropy"""
    },
    "manip": {"old": "batch_to_space_nd gather_nd reshape reverse roll scatter_nd space_to_batch_nd tile"},
    "math": {
        "tf.math": f"""{_REDUCTIONS} {_ARG} {_SOFTMAX} in_top_k(predictions targets k name)
            confusion_matrix(labels predictions num_classes dtype name weights)
            bincount(arr weights minlength maxlength dtype)
            count_nonzero(input_tensor>input axis keepdims dtype name reduction_indices>axis keep_dims>keepdims
                input)"""
    },
    "metrics": {
        "v1.metrics": """accuracy auc false_negatives false_negatives_at_thresholds false_positives
            false_positives_at_thresholds mean mean_absolute_error mean_iou mean_squared_error mean_tensor
            percentage_below precision precision_at_k precision_at_thresholds recall recall_at_k recall_at_thresholds
            root_mean_squared_error true_negatives true_negatives_at_thresholds true_positives
            true_positives_at_thresholds"""
    },
    "nn": {
        "v1.nn": """ctc_beam_search_decoder ctc_loss
            dilation2d dropout embedding_lookup embedding_lookup_sparse erosion2d fused_batch_norm nce_loss
            relu_layer sampled_softmax_loss softmax_cross_entropy_with_logits
            softmax_cross_entropy_with_logits_v2 xw_plus_b""",
        "v1.recurrent": "bidirectional_dynamic_rnn dynamic_rnn static_rnn",
        "old": "space_to_batch",
        "tf.random": "log_uniform_candidate_sampler uniform_candidate_sampler",
        "tf.nn": f"""{_SOFTMAX} avg_pool=avg_pool2d{_POOL} avg_pool2d{_POOL} max_pool=max_pool2d{_POOL}
            avg_pool_v2=avg_pool max_pool_v2=max_pool ctc_loss_v2=ctc_loss
            ctc_beam_search_decoder_v2=ctc_beam_search_decoder
            batch_norm_with_global_normalization(t>input m>mean v>variance beta gamma variance_epsilon
                scale_after_normalization name input mean variance)
            conv1d(value>input filters stride padding -use_cudnn_on_gpu data_format name input dilations)
            conv2d(input filter>filters strides padding -use_cudnn_on_gpu data_format dilations name filters)
            conv3d(input filter>filters strides padding data_format dilations name filters)
            conv2d_transpose(value>input filter>filters output_shape strides padding data_format name input filters
                dilations)
            conv3d_transpose(value>input filter>filters output_shape strides padding data_format name input filters
                dilations)
            convolution(input filter>filters padding strides dilation_rate>dilations name data_format filters dilations)
            crelu(features name axis) depth_to_space(input block_size name data_format)
            space_to_depth(input block_size name data_format) in_top_k(predictions targets k name)
            depthwise_conv2d(input filter strides padding rate>dilations name data_format dilations)
            depthwise_conv2d_native=depthwise_conv2d(input filter strides padding data_format dilations name)
            max_pool_with_argmax(input ksize strides padding data_format Targmax>output_dtype name output_dtype
                include_batch_in_index)
            moments(x axes shift name keep_dims>keepdims keepdims)
            pool(input window_shape pooling_type padding dilation_rate>dilations strides name data_format dilations)
            separable_conv2d(input depthwise_filter pointwise_filter strides padding rate>dilations name data_format
                dilations)
            sufficient_statistics(x axes shift keep_dims>keepdims name keepdims)
            weighted_cross_entropy_with_logits(labels logits pos_weight name targets>labels)
            weighted_moments(x axes frequency_weights name keep_dims>keepdims keepdims)""",
    },
    "profiler": {
        "v1.model_analysis": "ProfileOptionBuilder profile",
        "protos.profile": "GraphNodeProto MultiGraphNodeProto",
    },
    "python_io": {"old.io": "TFRecordCompressionType TFRecordOptions TFRecordWriter tf_record_iterator"},
    "ragged": {"api.session": "RaggedTensorValue", "v1.graphs": "constant_value placeholder=ragged_placeholder"},
    "random": {
        "ops.random.streams": "get_seed",
        "tf.random": """multinomial=categorical(logits num_samples seed name output_dtype>dtype)
            poisson(lam shape dtype seed name) set_random_seed=set_seed
            stateless_multinomial=stateless_categorical(logits num_samples seed output_dtype>dtype name)""",
    },
    "saved_model": {
        "v1.saved_model": f"Builder load simple_save {_SIGNATURES} {_TENSOR_INFO}",
        "formats.saved_model.folder": "LEGACY_INIT_OP_KEY MAIN_OP_KEY",
        "tf.saved_model": "load_v2=load maybe_saved_model_directory=contains_saved_model",
    },
    "saved_model.builder": {"v1.saved_model": "SavedModelBuilder=Builder"},
    "saved_model.constants": {
        "old.saved_model": """ASSETS_DIRECTORY ASSETS_KEY DEBUG_DIRECTORY DEBUG_INFO_FILENAME_PB LEGACY_INIT_OP_KEY
            MAIN_OP_KEY SAVED_MODEL_FILENAME_PB SAVED_MODEL_FILENAME_PBTXT SAVED_MODEL_SCHEMA_VERSION
            VARIABLES_DIRECTORY VARIABLES_FILENAME"""
    },
    "saved_model.experimental": {"tf.saved_model": "save"},
    "saved_model.loader": {"old.saved_model": "load maybe_saved_model_directory"},
    "saved_model.main_op": {"v1.saved_model": "main_op"},
    "saved_model.signature_constants": {
        "tf.saved_model": """CLASSIFY_INPUTS CLASSIFY_METHOD_NAME CLASSIFY_OUTPUT_CLASSES CLASSIFY_OUTPUT_SCORES
            DEFAULT_SERVING_SIGNATURE_DEF_KEY PREDICT_INPUTS PREDICT_METHOD_NAME PREDICT_OUTPUTS REGRESS_INPUTS
            REGRESS_METHOD_NAME REGRESS_OUTPUTS"""
    },
    "saved_model.signature_def_utils": {"v1.saved_model": _SIGNATURES},
    "saved_model.tag_constants": {"tf.saved_model": "GPU SERVING TPU TRAINING"},
    "saved_model.utils": {"v1.saved_model": _TENSOR_INFO},
    "sets": {"tf.sets": "set_difference=difference set_intersection=intersection set_size=size set_union=union"},
    "sparse": {
        "v1.graphs": "placeholder=sparse_placeholder",
        "tf.sparse": f"""{_SEGMENTS} add(a b threshold thresh>threshold) matmul=sparse_dense_matmul
            concat(axis sp_inputs name expand_nonconcat_dim>expand_nonconcat_dims concat_dim>axis expand_nonconcat_dims)
            reduce_max(sp_input axis keepdims reduction_axes>axis keep_dims>keepdims)
            reduce_sum(sp_input axis keepdims reduction_axes>axis keep_dims>keepdims)
            split(-keyword_required sp_input num_split axis name split_dim>axis)""",
    },
    "spectral": {"tf.signal": "dct fft fft2d fft3d idct ifft ifft2d ifft3d irfft irfft2d irfft3d rfft rfft2d rfft3d"},
    "strings": {
        "v1.arrays": "split",
        "tf.strings": """length(input name unit) substr(input pos len name unit)
            reduce_join(inputs axis keep_dims>keepdims separator name reduction_indices>axis keepdims)
            to_hash_bucket(string_tensor>input num_buckets name input)
            to_number(string_tensor>input out_type name input)""",
    },
    "summary": {
        "v1.summaries": """FileWriter FileWriterCache all_v2_summary_ops audio histogram image initialize merge
            merge_all scalar tensor_summary text""",
        "protos.summary": "Event SessionLog Summary SummaryDescription TaggedRunMetadata",
    },
    "test": {"v1.flags": "get_temp_dir"},
    "train": {
        "v1.optimizers": """AdadeltaOptimizer AdagradOptimizer AdamOptimizer FtrlOptimizer GradientDescentOptimizer
            MomentumOptimizer Optimizer RMSPropOptimizer""",
        "v1.schedules": """cosine_decay cosine_decay_restarts create_global_step exponential_decay get_global_step
            get_or_create_global_step global_step inverse_time_decay linear_cosine_decay natural_exp_decay
            piecewise_constant piecewise_constant_decay=piecewise_constant polynomial_decay""",
        "v1.saver": "Saver init_from_checkpoint",
        "api.checkpoints.folders": """checkpoint_exists generate_checkpoint_state_proto remove_checkpoint
            update_checkpoint_state NewCheckpointReader=CheckpointReader""",
        "v1.monitored": """ChiefSessionCreator MonitoredSession MonitoredTrainingSession Scaffold SessionCreator
            SingularMonitoredSession""",
        "v1.hooks": """CheckpointSaverHook CheckpointSaverListener FeedFnHook FinalOpsHook LoggingTensorHook
            NanLossDuringTrainingError NanTensorHook SecondOrStepTimer SessionRunArgs SessionRunContext SessionRunHook
            SessionRunValues StepCounterHook StopAtStepHook SummarySaverHook""",
        "v1.graphs": "replica_device_setter",
        "v1.pipelines": """batch input_producer limit_epochs match_filenames_once range_input_producer shuffle_batch
            slice_input_producer string_input_producer""",
        "v1.queue_runners": "QueueRunner add_queue_runner start_queue_runners",
        "storage.events": "summary_iterator",
        "v1.saved_model": "import_meta_graph",
        "formats.graphs.meta_graph": "export_meta_graph",
        "protos.checkpoint": "SaverDef",
        "tf": "write_graph=io.write_graph",
    },
}

# Namespaces that share nothing with those of the same name in `tf`.
UNRELATED = frozenset(("initializers", "losses", "metrics", "summary"))
# Names of `tf` that TensorFlow 1 lacks, or has in a form that is not built.
_ABSENT = """autodiff eig eigvals get_current_name_scope inside_function optimizers data.IteratorSpec
    errors.OperatorNotAllowedInGraphError feature_column.shared_embeddings image.resize_with_pad
    linalg.banded_triangular_solve linalg.eig linalg.eigvals nn.fractional_avg_pool nn.fractional_max_pool nn.gelu
    nn.isotonic_regression nn.safe_embedding_lookup_sparse random.set_seed saved_model.LoadOptions sparse.map_values
    sparse.sampled_addmm test.assert_equal_graph_def test.compute_gradient train.CheckpointView train.TrackableView"""
ABSENT = frozenset(_ABSENT.split())
