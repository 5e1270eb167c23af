; The native half of driver.py: the loop that runs a program's table, and the thread pool.
; Names after a dollar sign are filled in from there. All fields are i64 words.

declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()
declare i32 @clock_gettime(i32, ptr)
declare ptr @memchr(ptr, i32, i64)
declare ptr @memcpy(ptr, ptr, i64)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
$declarations

; A kernel whose units are the bytes of arguments[0], to be copied to arguments[1].
define void @copy(ptr %arguments, i64 %begin, i64 %end, ptr %scratch) nounwind {
  %source = load ptr, ptr %arguments
  %second = getelementptr ptr, ptr %arguments, i64 1
  %target = load ptr, ptr %second
  %from = getelementptr i8, ptr %source, i64 %begin
  %to = getelementptr i8, ptr %target, i64 %begin
  %count = sub i64 %end, %begin
  call ptr @memcpy(ptr %to, ptr %from, i64 %count)
  ret void
}

; A queue is one word: its next task in the low half and its end in the high half.
define internal i1 @has_work(i64 %queue) nounwind {
  %next = and i64 %queue, 4294967295
  %end = lshr i64 %queue, 32
  %some = icmp ult i64 %next, %end
  ret i1 %some
}

; Runs tasks from this thread's queue and then from the others', until none is left. A job cannot
; end while a claimed task is unfinished, so after a claim its description is safe to read.
define internal void @drain(ptr %pool, i64 %own, ptr %scratch) nounwind uwtable {
entry:
  %threads.at = getelementptr i64, ptr %pool, i64 $THREADS
  %threads = load i64, ptr %threads.at
  %queues = getelementptr i64, ptr %pool, i64 $QUEUES
  %job = getelementptr i64, ptr %pool, i64 $JOB
  %done = getelementptr i64, ptr %pool, i64 $DONE
  br label %visit
visit:
  %visited = phi i64 [0, %entry], [%visited.next, %move]
  %sum = add i64 %own, %visited
  %thread = urem i64 %sum, %threads
  %queue.at = getelementptr [$LINE x i64], ptr %queues, i64 %thread
  br label %look
look:
  %queue = load atomic i64, ptr %queue.at monotonic, align 8
  %some = call i1 @has_work(i64 %queue)
  br i1 %some, label %claim, label %move
claim:
  %taken = add i64 %queue, 1
  %attempt = cmpxchg ptr %queue.at, i64 %queue, i64 %taken acquire monotonic
  %won = extractvalue {i64, i1} %attempt, 1
  br i1 %won, label %work, label %look
work:
  %fields = load {ptr, i64, i64}, ptr %job
  %kernel = extractvalue {ptr, i64, i64} %fields, 0
  %units = extractvalue {ptr, i64, i64} %fields, 1
  %tasks = extractvalue {ptr, i64, i64} %fields, 2
  %arguments = getelementptr i64, ptr %pool, i64 $ARGUMENTS
  %task = and i64 %queue, 4294967295
  %low = mul i64 %task, %units
  %high = add i64 %low, %units
  %begin = udiv i64 %low, %tasks
  %end = udiv i64 %high, %tasks
  call void %kernel(ptr %arguments, i64 %begin, i64 %end, ptr %scratch)
  atomicrmw add ptr %done, i64 1 release
  br label %look
move:
  %visited.next = add i64 %visited, 1
  %more = icmp ult i64 %visited.next, %threads
  br i1 %more, label %visit, label %leave
leave:
  ret void
}

; %seat is the thread's queue, followed by the pool, the thread's number and its scratch memory.
define ptr @worker(ptr %seat) nounwind uwtable {
entry:
  %fields = load {i64, ptr, i64, ptr}, ptr %seat
  %pool = extractvalue {i64, ptr, i64, ptr} %fields, 1
  %own = extractvalue {i64, ptr, i64, ptr} %fields, 2
  %scratch = extractvalue {i64, ptr, i64, ptr} %fields, 3
  %mutex = getelementptr i64, ptr %pool, i64 $MUTEX
  %signal = getelementptr i64, ptr %pool, i64 $SIGNAL
  %sleepers = getelementptr i64, ptr %pool, i64 $SLEEPERS
  call i32 @flush_subnormals()
  br label %spin
spin:
  %spins = phi i64 [0, %entry], [0, %work], [0, %wake], [%spins.next, %idle]
  %queue = load atomic i64, ptr %seat monotonic, align 8
  %some = call i1 @has_work(i64 %queue)
  br i1 %some, label %work, label %idle
work:
  call void @drain(ptr %pool, i64 %own, ptr %scratch)
  br label %spin
idle:
  $pause
  %spins.next = add i64 %spins, 1
  %patient = icmp ult i64 %spins, $SPINS
  br i1 %patient, label %spin, label %doze
doze:
  call i32 @pthread_mutex_lock(ptr %mutex)
  store atomic i64 1, ptr %sleepers seq_cst, align 8
  %last = load atomic i64, ptr %seat seq_cst, align 8
  %late = call i1 @has_work(i64 %last)
  br i1 %late, label %wake, label %sleep
sleep:
  call i32 @pthread_cond_wait(ptr %signal, ptr %mutex)
  br label %wake
wake:
  call i32 @pthread_mutex_unlock(ptr %mutex)
  br label %spin
}

; Shares a kernel's units among the threads, in runs of neighbouring tasks, and waits for them all.
define internal void @share(ptr %pool, ptr %kernel, ptr %arguments, i64 %count, i64 %units, i64 %tasks, ptr %scratch) nounwind uwtable {
entry:
  %attempt = cmpxchg ptr %pool, i64 0, i64 1 acquire monotonic
  %free = extractvalue {i64, i1} %attempt, 1
  br i1 %free, label %describe, label %alone
alone:
  call void %kernel(ptr %arguments, i64 0, i64 %units, ptr %scratch)
  ret void
describe:
  %first = insertvalue {ptr, i64, i64} poison, ptr %kernel, 0
  %second = insertvalue {ptr, i64, i64} %first, i64 %units, 1
  %fields = insertvalue {ptr, i64, i64} %second, i64 %tasks, 2
  %job = getelementptr i64, ptr %pool, i64 $JOB
  store {ptr, i64, i64} %fields, ptr %job
  %shared = getelementptr i64, ptr %pool, i64 $ARGUMENTS
  %bytes = shl i64 %count, 3
  call ptr @memcpy(ptr %shared, ptr %arguments, i64 %bytes)
  %done = getelementptr i64, ptr %pool, i64 $DONE
  store atomic i64 0, ptr %done monotonic, align 8
  %threads.at = getelementptr i64, ptr %pool, i64 $THREADS
  %threads = load i64, ptr %threads.at
  %few = icmp ult i64 %tasks, %threads
  %active = select i1 %few, i64 %tasks, i64 %threads
  %queues = getelementptr i64, ptr %pool, i64 $QUEUES
  br label %deal
deal:
  %thread = phi i64 [0, %describe], [%thread.next, %deal]
  %begin = phi i64 [0, %describe], [%end, %deal]
  %thread.next = add i64 %thread, 1
  %scaled = mul i64 %thread.next, %tasks
  %end = udiv i64 %scaled, %active
  %high = shl i64 %end, 32
  %queue = or i64 %high, %begin
  %queue.at = getelementptr [$LINE x i64], ptr %queues, i64 %thread
  store atomic i64 %queue, ptr %queue.at release, align 8
  %more = icmp ult i64 %thread.next, %active
  br i1 %more, label %deal, label %dealt
dealt:
  fence seq_cst
  %sleepers.at = getelementptr i64, ptr %pool, i64 $SLEEPERS
  %sleepers = load atomic i64, ptr %sleepers.at seq_cst, align 8
  %asleep = icmp ne i64 %sleepers, 0
  br i1 %asleep, label %rouse, label %join
rouse:
  %mutex = getelementptr i64, ptr %pool, i64 $MUTEX
  %signal = getelementptr i64, ptr %pool, i64 $SIGNAL
  call i32 @pthread_mutex_lock(ptr %mutex)
  store atomic i64 0, ptr %sleepers.at seq_cst, align 8
  call i32 @pthread_mutex_unlock(ptr %mutex)
  call i32 @pthread_cond_broadcast(ptr %signal)
  br label %join
join:
  call void @drain(ptr %pool, i64 0, ptr %scratch)
  br label %wait
wait:
  %spins = phi i64 [0, %join], [%spins.next, %idle], [0, %yield]
  %finished = load atomic i64, ptr %done acquire, align 8
  %all = icmp eq i64 %finished, %tasks
  br i1 %all, label %leave, label %idle
idle:
  $pause
  %spins.next = add i64 %spins, 1
  %patient = icmp ult i64 %spins, 1000
  br i1 %patient, label %wait, label %yield
yield:
  call i32 @sched_yield()
  br label %wait
leave:
  store atomic i64 0, ptr %pool release, align 8
  ret void
}

; %arrays is a Python tuple of NumPy arrays: the table, the pool, the arena, then the arguments.
; Starts at word %start of the table. Returns 0 at the end, 1 + where to resume after a long stretch
; in a loop, or -1 - the place of a check that failed.
define i64 @run(ptr %arrays, i64 %start) nounwind uwtable {
  %items = getelementptr i8, ptr %arrays, i64 $TUPLE_ITEMS
  %mode = call i32 @flush_subnormals()
  %status = call i64 @walk(ptr %items, i64 %start)
  call void @restore_mode(i32 %mode)
  ret i64 %status
}

; A Python built-in that runs a small program with one result, no check and no loop, under the GIL.
; %self is the tuple (table, pool, arena, numpy.empty, shape, dtype, what to call for a strided input).
define ptr @call(ptr %self, ptr %inputs, i64 %count) nounwind uwtable {
entry:
  %items = alloca [$MAX_ARGUMENTS x ptr]
  %own = getelementptr i8, ptr %self, i64 $TUPLE_ITEMS
  %program = load [3 x ptr], ptr %own
  store [3 x ptr] %program, ptr %items
  %rest = getelementptr ptr, ptr %items, i64 3
  br label %next
next:
  %index = phi i64 [0, %entry], [%index.next, %input]
  %item.at = getelementptr ptr, ptr %rest, i64 %index
  %more = icmp ult i64 %index, %count
  br i1 %more, label %input, label %allocate
input:
  %array.at = getelementptr ptr, ptr %inputs, i64 %index
  %array = load ptr, ptr %array.at
  store ptr %array, ptr %item.at
  %flags.at = getelementptr i8, ptr %array, i64 $ARRAY_FLAGS
  %flags = load i32, ptr %flags.at
  %contiguous = trunc i32 %flags to i1
  %index.next = add i64 %index, 1
  br i1 %contiguous, label %next, label %strided
strided:
  %general.at = getelementptr ptr, ptr %own, i64 6
  %general = load ptr, ptr %general.at
  %answer = call ptr @PyObject_Vectorcall(ptr %general, ptr %inputs, i64 %count, ptr null)
  ret ptr %answer
allocate:
  %empty.at = getelementptr ptr, ptr %own, i64 3
  %empty = load ptr, ptr %empty.at
  %kind = getelementptr ptr, ptr %own, i64 4
  %result = call ptr @PyObject_Vectorcall(ptr %empty, ptr %kind, i64 2, ptr null)
  %failed = icmp eq ptr %result, null
  br i1 %failed, label %leave, label %compute
compute:
  store ptr %result, ptr %item.at
  call i64 @walk(ptr %items, i64 0)
  br label %leave
leave:
  ret ptr %result
}

define internal i64 @walk(ptr %items, i64 %start) nounwind uwtable {
entry:
  %arguments = alloca [$MAX_ARGUMENTS x ptr]
  %deadline = alloca i64
  store i64 0, ptr %deadline
  %table = call ptr @data(ptr %items, i64 0)
  %pool = call ptr @data(ptr %items, i64 1)
  %scratch = call ptr @data(ptr %items, i64 2)
  br label %fetch
fetch:
  %at = phi i64 [%start, %entry], [%after, %serial], [%after, %parallel], [%after, %check], [%after, %test], [%subject, %jumped], [%subject, %look]
  %budget = phi i64 [$SLICE, %entry], [%left, %serial], [%left, %parallel], [%left, %check], [%left, %test], [%left, %jumped], [$SLICE, %look]
  %words = getelementptr i64, ptr %table, i64 %at
  %head = load [6 x i64], ptr %words
  %code = extractvalue [6 x i64] %head, 0
  %subject = extractvalue [6 x i64] %head, 1
  %units = extractvalue [6 x i64] %head, 2
  %tasks = extractvalue [6 x i64] %head, 3
  %cycles = extractvalue [6 x i64] %head, 4
  %count = extractvalue [6 x i64] %head, 5
  %left = sub i64 %budget, %cycles
  %operands = getelementptr i64, ptr %words, i64 6
  %pairs = shl i64 %count, 1
  %length = add i64 %pairs, 6
  %after = add i64 %at, %length
  br label %resolve
resolve:
  %index = phi i64 [0, %fetch], [%index.next, %place]
  %more = icmp ult i64 %index, %count
  br i1 %more, label %operand, label %decode
operand:
  %pair.at = getelementptr [2 x i64], ptr %operands, i64 %index
  %pair = load [2 x i64], ptr %pair.at
  %slot = extractvalue [2 x i64] %pair, 0
  %offset = extractvalue [2 x i64] %pair, 1
  %absolute = icmp slt i64 %slot, 0
  br i1 %absolute, label %place, label %relative
relative:
  %item.at = getelementptr ptr, ptr %items, i64 %slot
  %item = load ptr, ptr %item.at
  %data.at = getelementptr i8, ptr %item, i64 $ARRAY_DATA
  %data = load i64, ptr %data.at
  br label %place
place:
  %base = phi i64 [0, %operand], [%data, %relative]
  %address = add i64 %base, %offset
  %argument = getelementptr i64, ptr %arguments, i64 %index
  store i64 %address, ptr %argument
  %index.next = add i64 %index, 1
  br label %resolve
decode:
  %kernel = inttoptr i64 %subject to ptr
  %first = load ptr, ptr %arguments
  switch i64 %code, label %leave [
    i64 $SERIAL, label %serial
    i64 $PARALLEL, label %parallel
    i64 $CHECK, label %check
    i64 $JUMP_UNLESS, label %test
    i64 $JUMP, label %jumped
  ]
serial:
  call void %kernel(ptr %arguments, i64 0, i64 %units, ptr %scratch)
  br label %fetch
parallel:
  call void @share(ptr %pool, ptr %kernel, ptr %arguments, i64 %count, i64 %units, i64 %tasks, ptr %scratch)
  br label %fetch
check:
  %false = call ptr @memchr(ptr %first, i32 0, i64 %units)
  %passed = icmp eq ptr %false, null
  %failure = sub i64 -1, %at
  br i1 %passed, label %fetch, label %leave
test:
  %byte = load i8, ptr %first
  %flag = zext i8 %byte to i64
  %stay = icmp eq i64 %flag, %units
  br i1 %stay, label %fetch, label %jumped
jumped:
  %resume = add i64 %subject, 1
  %fresh = icmp sgt i64 %left, 0
  br i1 %fresh, label %fetch, label %look
look:
  %late = call i1 @is_late(ptr %deadline)
  br i1 %late, label %leave, label %fetch
leave:
  %status = phi i64 [0, %decode], [%failure, %check], [%resume, %look]
  ret i64 %status
}

; The first call sets the deadline, so a short program never reads the clock.
define internal i1 @is_late(ptr %deadline) nounwind {
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 $CLOCK, ptr %time)
  %parts = load [2 x i64], ptr %time
  %seconds = extractvalue [2 x i64] %parts, 0
  %rest = extractvalue [2 x i64] %parts, 1
  %scaled = mul i64 %seconds, 1000000000
  %now = add i64 %scaled, %rest
  %old = load i64, ptr %deadline
  %unset = icmp eq i64 %old, 0
  %later = add i64 %now, $PATIENCE
  %due = select i1 %unset, i64 %later, i64 %old
  store i64 %due, ptr %deadline
  %late = icmp sgt i64 %now, %due
  ret i1 %late
}

define internal ptr @data(ptr %items, i64 %slot) nounwind {
  %item.at = getelementptr ptr, ptr %items, i64 %slot
  %item = load ptr, ptr %item.at
  %data.at = getelementptr i8, ptr %item, i64 $ARRAY_DATA
  %data = load ptr, ptr %data.at
  ret ptr %data
}
