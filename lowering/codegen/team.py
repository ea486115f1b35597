"""The threads of `runtime.py`, in LLVM IR."""

# A team's fields are the tasks that nobody has claimed, those that are not finished, whether a job
# holds the team, the job's function and closure, the tasks of one claim, and the workers. A caller
# works on its own job, and alone if another holds the team. So it never waits for a thread to wake.
TEXT = """
define ptr @team.start(i64 %count) {
entry:
  %end = getelementptr %Team, ptr null, i64 0, i32 10, i64 %count
  %size = ptrtoint ptr %end to i64
  %team = call ptr @calloc(i64 %size, i64 1)
  %workers = getelementptr %Team, ptr %team, i64 0, i32 8
  store i64 %count, ptr %workers
  br label %each
each:
  %n = phi i64 [0, %entry], [%following, %each]
  %worker = getelementptr %Team, ptr %team, i64 0, i32 10, i64 %n
  store ptr %team, ptr %worker
  %lock = call ptr @PyThread_allocate_lock()
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  %lock.field = getelementptr %Worker, ptr %worker, i64 0, i32 1
  store ptr %lock, ptr %lock.field
  call i64 @PyThread_start_new_thread(ptr @serve, ptr %worker)
  %following = add i64 %n, 1
  %is_last = icmp eq i64 %following, %count
  br i1 %is_last, label %done, label %each
done:
  ret ptr %team
}

define internal void @serve(ptr %worker) {
entry:
  %team = load ptr, ptr %worker
  %lock.field = getelementptr %Worker, ptr %worker, i64 0, i32 1
  %lock = load ptr, ptr %lock.field
  %asleep = getelementptr %Worker, ptr %worker, i64 0, i32 2
  br label %sleep
sleep:
  store atomic i64 1, ptr %asleep seq_cst, align 8
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %look
look:
  %idle = phi i64 [0, %sleep], [0, %look], [%longer, %wait]
  %has_worked = call i1 @work(ptr %team)
  br i1 %has_worked, label %look, label %wait
wait:
  %longer = call i64 @relax(i64 %idle)
  %is_tired = icmp ugt i64 %longer, IDLE_SPINS
  br i1 %is_tired, label %sleep, label %look
}

define internal i64 @relax(i64 %spins) {
  %more = add i64 %spins, 1
  %rest = and i64 %more, 255
  %is_due = icmp eq i64 %rest, 0
  br i1 %is_due, label %give_way, label %pause
give_way:
  call i32 @yield()
  ret i64 %more
pause:
  PAUSE
  ret i64 %more
}

; Runs one claim, if any task is left. The job is read only afterwards, when it cannot change.
define internal i1 @work(ptr %team) {
entry:
  %unfinished = getelementptr %Team, ptr %team, i64 0, i32 2
  %function.field = getelementptr %Team, ptr %team, i64 0, i32 5
  %closure.field = getelementptr %Team, ptr %team, i64 0, i32 6
  %claim.field = getelementptr %Team, ptr %team, i64 0, i32 7
  br label %look
look:
  %end = load atomic i64, ptr %team acquire, align 8
  %is_none = icmp eq i64 %end, 0
  br i1 %is_none, label %none, label %try
none:
  ret i1 false
try:
  %claim = load atomic i64, ptr %claim.field monotonic, align 8
  %begin = call i64 @llvm.usub.sat.i64(i64 %end, i64 %claim)
  %outcome = cmpxchg ptr %team, i64 %end, i64 %begin acq_rel acquire
  %is_mine = extractvalue { i64, i1 } %outcome, 1
  br i1 %is_mine, label %run, label %look
run:
  %function = load ptr, ptr %function.field
  %closure = load ptr, ptr %closure.field
  call i64 %function(ptr %closure, i64 %begin, i64 %end)
  %count = sub i64 %end, %begin
  atomicrmw sub ptr %unfinished, i64 %count release
  ret i1 true
}

define i64 @threads.count() {
  %space = call ptr @heap.head(ptr @heap.key)
  %field = getelementptr %Workspace, ptr %space, i64 0, i32 2
  %count = load i64, ptr %field
  ret i64 %count
}

define void @threads.run(ptr %function, ptr %closure) {
entry:
  %tasks = call i64 %function(ptr %closure, i64 0, i64 0)
  %is_several = icmp ugt i64 %tasks, 1
  br i1 %is_several, label %several, label %alone
several:
  %space = call ptr @heap.head(ptr @heap.key)
  %team.field = getelementptr %Workspace, ptr %space, i64 0, i32 1
  %team = load ptr, ptr %team.field
  %has_team = icmp ne ptr %team, null
  br i1 %has_team, label %hold, label %alone
alone:
  call i64 %function(ptr %closure, i64 0, i64 %tasks)
  ret void
hold:
  %held = getelementptr %Team, ptr %team, i64 0, i32 4
  %was_held = atomicrmw xchg ptr %held, i64 1 acquire
  %is_free = icmp eq i64 %was_held, 0
  br i1 %is_free, label %publish, label %alone
publish:
  %unfinished = getelementptr %Team, ptr %team, i64 0, i32 2
  %function.field = getelementptr %Team, ptr %team, i64 0, i32 5
  %closure.field = getelementptr %Team, ptr %team, i64 0, i32 6
  %claim.field = getelementptr %Team, ptr %team, i64 0, i32 7
  %workers.field = getelementptr %Team, ptr %team, i64 0, i32 8
  %workers = load i64, ptr %workers.field
  %everyone = add i64 %workers, 1
  %claims = shl i64 %everyone, 2
  %share = udiv i64 %tasks, %claims
  %claim = call i64 @llvm.umax.i64(i64 %share, i64 1)
  store ptr %function, ptr %function.field
  store ptr %closure, ptr %closure.field
  store atomic i64 %claim, ptr %claim.field monotonic, align 8
  store atomic i64 %tasks, ptr %unfinished monotonic, align 8
  store atomic i64 %tasks, ptr %team release, align 8
  %others = sub i64 %tasks, 1
  %wanted = call i64 @llvm.umin.i64(i64 %workers, i64 %others)
  br label %each
each:
  %n = phi i64 [0, %publish], [%following, %awake]
  %asleep = getelementptr %Team, ptr %team, i64 0, i32 10, i64 %n, i32 2
  %state = load atomic i64, ptr %asleep acquire, align 8
  %is_asleep = icmp ne i64 %state, 0
  br i1 %is_asleep, label %wake, label %awake
wake:
  store atomic i64 0, ptr %asleep monotonic, align 8
  %lock.field = getelementptr %Team, ptr %team, i64 0, i32 10, i64 %n, i32 1
  %lock = load ptr, ptr %lock.field
  call void @PyThread_release_lock(ptr %lock)
  br label %awake
awake:
  %following = add i64 %n, 1
  %is_last = icmp eq i64 %following, %wanted
  br i1 %is_last, label %join, label %each
join:
  %has_worked = call i1 @work(ptr %team)
  br i1 %has_worked, label %join, label %look
look:
  %idle = phi i64 [0, %join], [%longer, %wait]
  %left = load atomic i64, ptr %unfinished acquire, align 8
  %is_done = icmp eq i64 %left, 0
  br i1 %is_done, label %done, label %wait
wait:
  %longer = call i64 @relax(i64 %idle)
  br label %look
done:
  store atomic i64 0, ptr %held release, align 8
  ret void
}
"""
