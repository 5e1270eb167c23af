"""The messages that configure a session and describe a run."""

from headrace._src.protos import graph, tensor  # noqa: F401  Their types are used below.
from headrace._src.protos.schema import Enum, define, lookup

_TYPES = define(
    __name__,
    {
        "CoordinatedJob": "name=1:string num_tasks=2:int32",
        "CoordinationServiceConfig": """service_type=1:string service_leader=2:string enable_health_check=3:bool
            cluster_register_timeout_in_ms=4:int64 cluster_register_with_barrier=14:bool heartbeat_timeout_in_ms=5:int64
            coordinated_job_list=10:CoordinatedJob* shutdown_barrier_timeout_in_ms=7:int64
            agent_destruction_without_shutdown=8:bool recoverable_jobs=9:string*
            allow_new_incarnation_to_reconnect=11:bool force_disable=12:bool
            poll_for_error_from_service_at_startup=13:bool""",
        "CostGraphDef": "node=1:Node* cost=2:AggregatedCost*",
        "CostGraphDef.Node": """name=1:string device=2:string id=3:int32 input_info=4:InputInfo*
            output_info=5:OutputInfo* temporary_memory_size=6:int64 persistent_memory_size=12:int64
            host_temp_memory_size=10:int64 device_temp_memory_size=11:int64 device_persistent_memory_size=16:int64
            compute_cost=9:int64 compute_time=14:int64 memory_time=15:int64 is_final=7:bool control_input=8:int32*
            inaccurate=17:bool""",
        "CostGraphDef.Node.InputInfo": "preceding_node=1:int32 preceding_port=2:int32",
        "CostGraphDef.Node.OutputInfo": """size=1:int64 alias_input_port=2:int64 shape=3:TensorShapeProto
            dtype=4:DataType""",
        "CostGraphDef.AggregatedCost": "cost=1:float dimension=2:string",
        "AllocationDescription": """requested_bytes=1:int64 allocated_bytes=2:int64 allocator_name=3:string
            allocation_id=4:int64 has_single_reference=5:bool ptr=6:uint64""",
        "TensorDescription": "dtype=1:DataType shape=2:TensorShapeProto allocation_description=4:AllocationDescription",
        "AllocationRecord": "alloc_micros=1:int64 alloc_bytes=2:int64",
        "AllocatorMemoryUsed": """allocator_name=1:string total_bytes=2:int64 peak_bytes=3:int64 live_bytes=4:int64
            allocation_records=6:AllocationRecord* allocator_bytes_in_use=5:int64""",
        "NodeOutput": "slot=1:int32 tensor_description=3:TensorDescription",
        "MemoryStats": """temp_memory_size=1:int64 persistent_memory_size=3:int64 persistent_tensor_alloc_ids=5:int64*
            device_temp_memory_size=2:int64 device_persistent_memory_size=4:int64
            device_persistent_tensor_alloc_ids=6:int64*""",
        "NodeExecStats": """node_name=1:string all_start_micros=2:int64 op_start_rel_micros=3:int64
            op_end_rel_micros=4:int64 all_end_rel_micros=5:int64 memory=6:AllocatorMemoryUsed* output=7:NodeOutput*
            timeline_label=8:string scheduled_micros=9:int64 thread_id=10:uint32
            referenced_tensor=11:AllocationDescription* memory_stats=12:MemoryStats all_start_nanos=13:int64
            op_start_rel_nanos=14:int64 op_end_rel_nanos=15:int64 all_end_rel_nanos=16:int64
            scheduled_nanos=17:int64""",
        "DeviceStepStats": "device=1:string node_stats=2:NodeExecStats* thread_names=3:uint32>string",
        "StepStats": "dev_stats=1:DeviceStepStats*",
        "JobDef": "name=1:string tasks=2:int32>string",
        "ClusterDef": "job=1:JobDef*",
        "DebugTensorWatch": """node_name=1:string output_slot=2:int32 debug_ops=3:string* debug_urls=4:string*
            tolerate_debug_op_creation_failures=5:bool""",
        "DebugOptions": """debug_tensor_watch_opts=4:DebugTensorWatch* global_step=10:int64
            reset_disk_byte_usage=11:bool""",
        "VerifierConfig": "verification_timeout_in_ms=1:int64 structure_verifier=2:Toggle",
        "VerifierConfig.Toggle": Enum("DEFAULT=0 ON=1 OFF=2"),
        "AutoParallelOptions": "enable=1:bool num_replicas=2:int32",
        "ScopedAllocatorOptions": "enable_op=1:string*",
        "RewriterConfig": """cpu_layout_conversion=50:CpuLayout layout_optimizer=1:Toggle constant_folding=3:Toggle
            shape_optimization=13:Toggle remapping=14:Toggle common_subgraph_elimination=24:Toggle
            arithmetic_optimization=7:Toggle dependency_optimization=8:Toggle loop_optimization=9:Toggle
            function_optimization=10:Toggle debug_stripper=11:Toggle disable_model_pruning=2:bool
            scoped_allocator_optimization=15:Toggle pin_to_host_optimization=18:Toggle implementation_selector=22:Toggle
            auto_mixed_precision=23:Toggle auto_mixed_precision_mkl=25:Toggle
            auto_mixed_precision_onednn_bfloat16=31:Toggle auto_mixed_precision_cpu=29:Toggle
            disable_meta_optimizer=19:bool disable_tfg_optimizer=32:bool use_plugin_optimizers=28:Toggle
            experimental_conditional_code_motion=30:Toggle meta_optimizer_iterations=12:NumIterationsType
            min_graph_nodes=17:int32 experimental_disable_compressed_tensor_optimization=26:bool
            experimental_disable_folding_quantization_emulation=27:bool memory_optimization=4:MemOptType
            memory_optimizer_target_node_name_scope=6:string meta_optimizer_timeout_ms=20:int64
            auto_parallel=5:AutoParallelOptions fail_on_optimizer_errors=21:bool
            scoped_allocator_opts=16:ScopedAllocatorOptions optimizers=100:string*
            custom_optimizers=200:CustomGraphOptimizer* inter_optimizer_verifier_config=300:VerifierConfig
            post_optimization_verifier_config=301:VerifierConfig""",
        "RewriterConfig.Toggle": Enum("DEFAULT=0 ON=1 OFF=2 AGGRESSIVE=3 EXPERIMENTAL_MLIR=4 EXPERIMENTAL_BOTH=5"),
        "RewriterConfig.CpuLayout": Enum("NO_CONVERSION_ON_CPU=0 NCHW_TO_NHWC=1 NHWC_TO_NCHW=2"),
        "RewriterConfig.NumIterationsType": Enum("DEFAULT_NUM_ITERS=0 ONE=1 TWO=2"),
        "RewriterConfig.MemOptType": Enum(
            """DEFAULT_MEM_OPT=0 NO_MEM_OPT=1 MANUAL=2 SWAPPING_HEURISTICS=4 RECOMPUTATION_HEURISTICS=5
            SCHEDULING_HEURISTICS=6 HEURISTICS=3"""
        ),
        "RewriterConfig.CustomGraphOptimizer": "name=1:string parameter_map=2:string>AttrValue",
        "RPCOptions": """use_rpc_for_inprocess_master=1:bool compression_algorithm=2:string compression_level=3:int32
            cache_rpc_response=4:bool disable_session_connection_sharing=5:bool num_channels_per_target=6:int32""",
        "GPUOptions": """per_process_gpu_memory_fraction=1:double allow_growth=4:bool allocator_type=2:string
            deferred_deletion_bytes=3:int64 visible_device_list=5:string polling_active_delay_usecs=6:int32
            polling_inactive_delay_msecs=7:int32 force_gpu_compatible=8:bool experimental=9:Experimental""",
        "GPUOptions.Experimental": """virtual_devices=1:VirtualDevices* num_virtual_devices_per_gpu=15:int32
            use_unified_memory=2:bool num_dev_to_dev_copy_streams=3:int32 collective_ring_order=4:string
            timestamped_allocator=5:bool kernel_tracker_max_interval=7:int32 kernel_tracker_max_bytes=8:int32
            kernel_tracker_max_pending=9:int32 internal_fragmentation_fraction=10:double use_cuda_malloc_async=11:bool
            disallow_retry_on_allocation_failure=12:bool gpu_host_mem_limit_in_mb=13:float
            gpu_host_mem_disallow_growth=14:bool gpu_system_memory_size_in_mb=16:int32
            populate_pjrt_gpu_client_creation_info=17:bool node_id=18:int32
            stream_merge_options=19:StreamMergeOptions""",
        "GPUOptions.Experimental.VirtualDevices": "memory_limit_mb=1:float* priority=2:int32* device_ordinal=3:int32*",
        "GPUOptions.Experimental.StreamMergeOptions": """merge_host_to_device_stream=1:bool
            merge_device_to_host_stream=2:bool merge_device_to_device_stream=3:bool""",
        "OptimizerOptions": """do_common_subexpression_elimination=1:bool do_constant_folding=2:bool
            max_folded_constant_in_bytes=6:int64 do_function_inlining=4:bool opt_level=3:Level
            global_jit_level=5:GlobalJitLevel cpu_global_jit=7:bool""",
        "OptimizerOptions.Level": Enum("L1=0 L0=-1"),
        "OptimizerOptions.GlobalJitLevel": Enum("DEFAULT=0 OFF=-1 ON_1=1 ON_2=2"),
        "GraphOptions": """enable_recv_scheduling=2:bool optimizer_options=3:OptimizerOptions build_cost_model=4:int64
            build_cost_model_after=9:int64 infer_shapes=5:bool place_pruned_graph=6:bool enable_bfloat16_sendrecv=7:bool
            timeline_step=8:int32 rewrite_options=10:RewriterConfig""",
        "ThreadPoolOptionProto": "num_threads=1:int32 global_name=2:string",
        "SessionMetadata": "name=1:string version=2:int64",
        "ConfigProto": """device_count=1:string>int32 intra_op_parallelism_threads=2:int32
            inter_op_parallelism_threads=5:int32 use_per_session_threads=9:bool
            session_inter_op_thread_pool=12:ThreadPoolOptionProto* placement_period=3:int32 device_filters=4:string*
            gpu_options=6:GPUOptions pluggable_device_options=18:GPUOptions allow_soft_placement=7:bool
            log_device_placement=8:bool graph_options=10:GraphOptions operation_timeout_in_ms=11:int64
            rpc_options=13:RPCOptions cluster_def=14:ClusterDef isolate_session_state=15:bool
            share_cluster_devices_in_session=17:bool experimental=16:Experimental""",
        "ConfigProto.Experimental": """collective_group_leader=1:string executor_type=3:string
            recv_buf_max_chunk=4:int32 use_numa_affinity=5:bool collective_deterministic_sequential_execution=6:bool
            collective_nccl=7:bool share_session_state_in_clusterspec_propagation=8:bool disable_thread_spinning=9:bool
            share_cluster_devices_in_session=10:bool session_metadata=11:SessionMetadata
            optimize_for_static_graph=12:bool enable_mlir_bridge=13:bool mlir_bridge_rollout=17:MlirBridgeRollout
            enable_mlir_graph_optimization=16:bool disable_output_partition_graphs=14:bool
            xla_fusion_autotuner_thresh=15:int64 use_tfrt=18:bool enable_multi_host=27:bool tfrt_use_ifrt=32:bool
            backend_server_port=28:int32 target_tpu=29:bool target_gpu=30:bool stream_merge_threshold=31:int32
            disable_functional_ops_lowering=21:bool xla_prefer_single_graph_cluster=22:bool
            coordination_config=23:CoordinationServiceConfig disable_optimize_for_static_graph=24:bool
            disable_eager_executor_streaming_enqueue=26:bool finalize_function_library_runtime=33:bool
            finalize_resource_manager=34:bool tf2xla_dump_dir=35:string online_cost_analysis=36:bool""",
        "ConfigProto.Experimental.MlirBridgeRollout": Enum(
            """MLIR_BRIDGE_ROLLOUT_UNSPECIFIED=0 MLIR_BRIDGE_ROLLOUT_ENABLED=1 MLIR_BRIDGE_ROLLOUT_DISABLED=2"""
        ),
        "RunOptions": """trace_level=1:TraceLevel timeout_in_ms=2:int64 inter_op_thread_pool=3:int32
            output_partition_graphs=5:bool debug_options=6:DebugOptions report_tensor_allocations_upon_oom=7:bool
            experimental=8:Experimental""",
        "RunOptions.TraceLevel": Enum("NO_TRACE=0 SOFTWARE_TRACE=1 HARDWARE_TRACE=2 FULL_TRACE=3"),
        "RunOptions.Experimental": """collective_graph_key=1:int64 use_run_handler_pool=2:bool
            run_handler_pool_options=3:RunHandlerPoolOptions""",
        "RunOptions.Experimental.RunHandlerPoolOptions": "priority=1:int64",
        "RunMetadata": """step_stats=1:StepStats cost_graph=2:CostGraphDef partition_graphs=3:GraphDef*
            function_graphs=4:FunctionGraphs* session_metadata=5:SessionMetadata""",
        "RunMetadata.FunctionGraphs": """partition_graphs=1:GraphDef* pre_optimization_graph=2:GraphDef
            post_optimization_graph=3:GraphDef""",
        "BatchingOptions": """num_batch_threads=1:int32 max_batch_size=2:int32 batch_timeout_micros=3:int32
            allowed_batch_sizes=4:int32* max_enqueued_batches=5:int32 enable_large_batch_splitting=6:bool
            mixed_priority_batching_policy=7:string low_priority_max_batch_size=8:int32
            low_priority_batch_timeout_micros=9:int32 low_priority_allowed_batch_sizes=10:int32*
            low_priority_max_enqueued_batches=11:int32 num_warmup_batch_threads=12:int32""",
    },
)
__getattr__ = lookup(__name__, _TYPES)
