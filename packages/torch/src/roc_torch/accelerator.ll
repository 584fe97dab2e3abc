; The C++ methods that make "cuda" PyTorch's accelerator. They are native code because PyTorch calls them around every
; operator, with its locks held, and while Python exits. The first parameter of a method is `this`.
;
; A c10::Device is a byte for its type (1 is CUDA) and one for its index, which is negative for the current device.
; A c10::Stream is a Device and a number, in two registers. Work is done at once, so an event is just a time.

%Stream = type { i64, i64 }
%ThreadState = type { i64, [128 x i64] }  ; The current device, and the current stream of each device.
%DataPtr = type { ptr, ptr, ptr, i16 }    ; The data, a deleter, the deleter's argument, and the Device.
%Pinned = type { ptr, ptr }               ; The next in the list of released blocks, and this block's address.

@device_count = global i64 0
@thread_key = global i64 0
@last_stream = global i64 0
@pinned_allocator = global ptr null
@allocate_pinned = global ptr null
@released = global ptr null

declare ptr @calloc(i64, i64)
declare void @free(ptr)
declare ptr @memcpy(ptr, ptr, i64)
declare i32 @clock_gettime(i32, ptr)
declare i32 @pthread_key_create(ptr, ptr)
declare ptr @pthread_getspecific(i64)
declare i32 @pthread_setspecific(i64, ptr)

define void @start() {
  call i32 @pthread_key_create(ptr @thread_key, ptr @free)
  ret void
}

define ptr @thread_state() {
  %key = load i64, ptr @thread_key
  %state = call ptr @pthread_getspecific(i64 %key)
  %is_new = icmp eq ptr %state, null
  br i1 %is_new, label %new, label %known
known:
  ret ptr %state
new:
  %zeros = call ptr @calloc(i64 129, i64 8)
  call i32 @pthread_setspecific(i64 %key, ptr %zeros)
  ret ptr %zeros
}

define i64 @zero() {
  ret i64 0
}

define i64 @one() {
  ret i64 1
}

define void @nothing() {
  ret void
}

define i64 @count_devices() {
  %count = load i64, ptr @device_count
  ret i64 %count
}

define i64 @current_index() {
  %state = call ptr @thread_state()
  %index = load i64, ptr %state
  ret i64 %index
}

define i64 @index_of(i64 %device) {
  %shifted = shl i64 %device, 48
  %index = ashr i64 %shifted, 56
  %current = call i64 @current_index()
  %is_current = icmp slt i64 %index, 0
  %result = select i1 %is_current, i64 %current, i64 %index
  ret i64 %result
}

define i64 @device_at(i64 %index) {
  %shifted = shl i64 %index, 8
  %device = or i64 %shifted, 1
  ret i64 %device
}

define i64 @get_device() {
  %index = call i64 @current_index()
  %device = call i64 @device_at(i64 %index)
  ret i64 %device
}

define i64 @exchange_device(ptr %this, i64 %device) {
  %old = call i64 @get_device()
  %index = call i64 @index_of(i64 %device)
  %state = call ptr @thread_state()
  store i64 %index, ptr %state
  ret i64 %old
}

define %Stream @stream(i64 %device, i64 %number) {
  %index = call i64 @index_of(i64 %device)
  %indexed = call i64 @device_at(i64 %index)
  %half = insertvalue %Stream undef, i64 %indexed, 0
  %stream = insertvalue %Stream %half, i64 %number, 1
  ret %Stream %stream
}

define ptr @current_stream_of(i64 %device) {
  %index = call i64 @index_of(i64 %device)
  %state = call ptr @thread_state()
  %place = getelementptr %ThreadState, ptr %state, i64 0, i32 1, i64 %index
  ret ptr %place
}

define %Stream @get_stream(ptr %this, i64 %device) {
  %place = call ptr @current_stream_of(i64 %device)
  %number = load i64, ptr %place
  %stream = call %Stream @stream(i64 %device, i64 %number)
  ret %Stream %stream
}

define %Stream @default_stream(ptr %this, i64 %device) {
  %stream = call %Stream @stream(i64 %device, i64 0)
  ret %Stream %stream
}

define %Stream @new_stream(ptr %this, i64 %device) {
  %last = atomicrmw add ptr @last_stream, i64 1 monotonic
  %number = add i64 %last, 1
  %stream = call %Stream @stream(i64 %device, i64 %number)
  ret %Stream %stream
}

define %Stream @exchange_stream(ptr %this, i64 %device, i64 %number) {
  %old = call %Stream @get_stream(ptr %this, i64 %device)
  %place = call ptr @current_stream_of(i64 %device)
  store i64 %number, ptr %place
  ret %Stream %old
}

define i64 @stream_handle(ptr %this, i64 %device, i64 %number) {
  ret i64 %number
}

define void @record_event(ptr %this, ptr %event) {
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 0, ptr %time)
  %parts = load [2 x i64], ptr %time
  %seconds = extractvalue [2 x i64] %parts, 0
  %fraction = extractvalue [2 x i64] %parts, 1
  %whole = mul i64 %seconds, 1000000000
  %nanoseconds = add i64 %whole, %fraction
  store i64 %nanoseconds, ptr %event
  ret void
}

define double @elapsed_milliseconds(ptr %this, i64 %start, i64 %end) {
  %difference = sub i64 %end, %start
  %nanoseconds = sitofp i64 %difference to double
  %milliseconds = fdiv double %nanoseconds, 1.0e6
  ret double %milliseconds
}

define ptr @get_pinned_allocator() {
  %allocator = load ptr, ptr @pinned_allocator
  ret ptr %allocator
}

define void @allocate(ptr sret(%DataPtr) %result, ptr %this, i64 %size) {
  %callback = load ptr, ptr @allocate_pinned
  %data = call ptr %callback(i64 %size)
  %pinned = call ptr @calloc(i64 2, i64 8)
  %record = insertvalue %Pinned zeroinitializer, ptr %data, 1
  store %Pinned %record, ptr %pinned
  %with_data = insertvalue %DataPtr { ptr null, ptr @release, ptr null, i16 u0xFF00 }, ptr %data, 0
  %whole = insertvalue %DataPtr %with_data, ptr %pinned, 2
  store %DataPtr %whole, ptr %result
  ret void
}

define void @copy_data(ptr %this, ptr %to, ptr %from, i64 %size) {
  call ptr @memcpy(ptr %to, ptr %from, i64 %size)
  ret void
}

; A deleter may run where Python can't, so it only adds the block to a list.
define void @release(ptr %pinned) {
  br label %try
try:
  %first = load atomic ptr, ptr @released monotonic, align 8
  store ptr %first, ptr %pinned
  %outcome = cmpxchg ptr @released, ptr %first, ptr %pinned seq_cst monotonic
  %is_added = extractvalue { ptr, i1 } %outcome, 1
  br i1 %is_added, label %done, label %try
done:
  ret void
}

; Return the address of a released block, or null if there is none. Only one thread at a time may call this.
define ptr @take_released() {
  br label %try
try:
  %first = load atomic ptr, ptr @released seq_cst, align 8
  %is_empty = icmp eq ptr %first, null
  br i1 %is_empty, label %empty, label %take
take:
  %record = load %Pinned, ptr %first
  %next = extractvalue %Pinned %record, 0
  %outcome = cmpxchg ptr @released, ptr %first, ptr %next seq_cst monotonic
  %is_taken = extractvalue { ptr, i1 } %outcome, 1
  br i1 %is_taken, label %taken, label %try
taken:
  call void @free(ptr %first)
  %data = extractvalue %Pinned %record, 1
  ret ptr %data
empty:
  ret ptr null
}
