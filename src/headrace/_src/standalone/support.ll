; What a built model needs besides its kernels. Names after a dollar sign are filled in by emission.py.

declare ptr @memchr(ptr, i32, i64)
declare ptr @memcpy(ptr, ptr, i64)
$modes

; A job is {kernel, arguments, units, tasks, the next task, scratch memory}.
%job = type {ptr, ptr, i64, i64, i64, ptr}

; One thread's share of a job: it takes tasks until none is left, so the threads need not run at once.
define internal void @work(ptr %job, i32 signext %thread) nounwind {
entry:
  %kernel = load ptr, ptr %job
  %arguments.at = getelementptr %job, ptr %job, i32 0, i32 1
  %arguments = load ptr, ptr %arguments.at
  %units.at = getelementptr %job, ptr %job, i32 0, i32 2
  %units = load i64, ptr %units.at
  %tasks.at = getelementptr %job, ptr %job, i32 0, i32 3
  %tasks = load i64, ptr %tasks.at
  %next.at = getelementptr %job, ptr %job, i32 0, i32 4
  %first.at = getelementptr %job, ptr %job, i32 0, i32 5
  %first = load ptr, ptr %first.at
  %scratch = getelementptr [$scratch x i8], ptr %first, i32 %thread
  %mode = call i32 @flush_subnormals()
  br label %take
take:
  %task = atomicrmw add ptr %next.at, i64 1 monotonic
  %some = icmp ult i64 %task, %tasks
  br i1 %some, label %run, label %leave
run:
  %low = mul i64 %task, %units
  %high = add i64 %low, %units
  %begin = udiv i64 %low, %tasks
  %end = udiv i64 %high, %tasks
  call void %kernel(ptr %arguments, i64 %begin, i64 %end, ptr %scratch)
  br label %take
leave:
  call void @restore_mode(i32 %mode)
  ret void
}

; Runs a kernel through the caller's parallel loop, if there is one. That loop sees the caller's own floating-point
; mode, since a thread that it starts would inherit ours for good.
define internal void @share(ptr %kernel, ptr %arguments, i64 %units, i64 %tasks, i32 %threads, ptr %scratch, ptr %parallel, ptr %pool, i32 %mode) nounwind {
entry:
  %job = alloca %job
  %none = icmp eq ptr %parallel, null
  br i1 %none, label %alone, label %together
alone:
  call void %kernel(ptr %arguments, i64 0, i64 %units, ptr %scratch)
  ret void
together:
  %job.1 = insertvalue %job zeroinitializer, ptr %kernel, 0
  %job.2 = insertvalue %job %job.1, ptr %arguments, 1
  %job.3 = insertvalue %job %job.2, i64 %units, 2
  %job.4 = insertvalue %job %job.3, i64 %tasks, 3
  %job.5 = insertvalue %job %job.4, ptr %scratch, 5
  store %job %job.5, ptr %job
  call void @restore_mode(i32 %mode)
  call void %parallel(ptr %pool, i32 signext %threads, ptr @work, ptr %job)
  call i32 @flush_subnormals()
  ret void
}
