; The native half of timing.py: kernels that a timed table runs around the program's own.
; Names after a dollar sign are filled in from there. All fields are i64 words.

declare i32 @clock_gettime(i32, ptr)

define internal i64 @now() nounwind {
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 $CLOCK, ptr %time)
  %parts = load [2 x i64], ptr %time
  %seconds = extractvalue [2 x i64] %parts, 0
  %rest = extractvalue [2 x i64] %parts, 1
  %scaled = mul i64 %seconds, 1000000000
  %sum = add i64 %scaled, %rest
  ret i64 %sum
}

; The log is the number of records offered, the number that fit, and then the records.
define internal void @append(ptr %log, i64 %number, i64 %seat, i64 %start, i64 %end) nounwind {
entry:
  %index = atomicrmw add ptr %log, i64 1 monotonic
  %room.at = getelementptr i64, ptr %log, i64 1
  %room = load i64, ptr %room.at
  %fits = icmp ult i64 %index, %room
  br i1 %fits, label %write, label %leave
write:
  %records = getelementptr i64, ptr %log, i64 2
  %record = getelementptr [4 x i64], ptr %records, i64 %index
  %one = insertvalue [4 x i64] poison, i64 %number, 0
  %two = insertvalue [4 x i64] %one, i64 %seat, 1
  %three = insertvalue [4 x i64] %two, i64 %start, 2
  %four = insertvalue [4 x i64] %three, i64 %end, 3
  store [4 x i64] %four, ptr %record
  br label %leave
leave:
  ret void
}

; Runs one task of a shared kernel, and notes when the pool's thread first began and last ended.
; The arguments are the watch, the kernel, and then the kernel's own. A thread is known by its scratch memory.
define void @task(ptr %arguments, i64 %begin, i64 %end, ptr %scratch) nounwind {
entry:
  %given = load [2 x ptr], ptr %arguments
  %watch = extractvalue [2 x ptr] %given, 0
  %kernel = extractvalue [2 x ptr] %given, 1
  %rest = getelementptr ptr, ptr %arguments, i64 2
  %owners = getelementptr ptr, ptr %watch, i64 $OWNERS
  br label %find
find:
  %seat = phi i64 [1, %entry], [%seat.next, %compare]
  %more = icmp ult i64 %seat, $THREADS
  br i1 %more, label %compare, label %caller
compare:
  %owner.at = getelementptr ptr, ptr %owners, i64 %seat
  %owner = load ptr, ptr %owner.at
  %seat.next = add i64 %seat, 1
  %found = icmp eq ptr %owner, %scratch
  br i1 %found, label %worker, label %find
caller:
  call void %kernel(ptr %rest, i64 %begin, i64 %end, ptr %scratch)
  ret void
worker:
  %span = getelementptr [$LINE x i64], ptr %watch, i64 %seat
  %first = load i64, ptr %span
  %fresh = icmp eq i64 %first, 0
  br i1 %fresh, label %start, label %work
start:
  %began = call i64 @now()
  store i64 %began, ptr %span
  br label %work
work:
  call void %kernel(ptr %rest, i64 %begin, i64 %end, ptr %scratch)
  %ended = call i64 @now()
  %last.at = getelementptr i64, ptr %span, i64 1
  store i64 %ended, ptr %last.at
  ret void
}

; Begins a run, so that the first kernel's time leaves out the way in from Python. The argument is the watch.
define void @mark(ptr %arguments, i64 %begin, i64 %end, ptr %scratch) nounwind {
  %watch = load ptr, ptr %arguments
  %time = call i64 @now()
  store i64 %time, ptr %watch
  ret void
}

; Follows each kernel. The arguments are the watch, whose first word is when the last kernel ended, the
; log, and the kernel's tally: its number, calls and time.
; There is a unit for each seat of the pool that may have worked.
define void @stamp(ptr %arguments, i64 %begin, i64 %seats, ptr %scratch) nounwind {
entry:
  %given = load [3 x ptr], ptr %arguments
  %watch = extractvalue [3 x ptr] %given, 0
  %log = extractvalue [3 x ptr] %given, 1
  %tally = extractvalue [3 x ptr] %given, 2
  %end = call i64 @now()
  %start = load i64, ptr %watch
  store i64 %end, ptr %watch
  %old = load [3 x i64], ptr %tally
  %number = extractvalue [3 x i64] %old, 0
  %calls = extractvalue [3 x i64] %old, 1
  %time = extractvalue [3 x i64] %old, 2
  call void @append(ptr %log, i64 %number, i64 0, i64 %start, i64 %end)
  br label %visit
visit:
  %seat = phi i64 [1, %entry], [%seat.next, %look], [%seat.next, %collect]
  %more = icmp ult i64 %seat, %seats
  br i1 %more, label %look, label %leave
look:
  %seat.next = add i64 %seat, 1
  %span = getelementptr [$LINE x i64], ptr %watch, i64 %seat
  %times = load [2 x i64], ptr %span
  %first = extractvalue [2 x i64] %times, 0
  %last = extractvalue [2 x i64] %times, 1
  %idle = icmp eq i64 %first, 0
  br i1 %idle, label %visit, label %collect
collect:
  store i64 0, ptr %span
  call void @append(ptr %log, i64 %number, i64 %seat, i64 %first, i64 %last)
  br label %visit
leave:
  %calls.next = add i64 %calls, 1
  %took = sub i64 %end, %start
  %time.next = add i64 %time, %took
  %counted = insertvalue [3 x i64] %old, i64 %calls.next, 1
  %new = insertvalue [3 x i64] %counted, i64 %time.next, 2
  store [3 x i64] %new, ptr %tally
  ret void
}
