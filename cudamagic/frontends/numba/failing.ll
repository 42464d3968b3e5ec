; Appended to each module. A failure is that of a C `assert`, so both engines report it with its line and thread.
declare void @__assertfail(i8*, i8*, i32, i8*, i64)

define internal void @cudamagic_fail(i8* %condition, i8* %file, i32 %line) alwaysinline {
  call void @__assertfail(i8* %condition, i8* %file, i32 %line, i8* %file, i64 1)
  ret void
}

; `wraps` says that a negative index has yet to be counted from the end. Any index passes unless `applies`.
define internal void @cudamagic_check(i64 %index, i64 %size, i1 %wraps, i1 %applies, i8* %condition, i8* %file, i32 %line) alwaysinline {
  %negative = icmp slt i64 %index, 0
  %from_end = and i1 %wraps, %negative
  %wrapped = add i64 %index, %size
  %meant = select i1 %from_end, i64 %wrapped, i64 %index
  %beyond = icmp uge i64 %meant, %size
  %wrong = and i1 %applies, %beyond
  br i1 %wrong, label %outside, label %done
outside:
  call void @cudamagic_fail(i8* %condition, i8* %file, i32 %line)
  br label %done
done:
  ret void
}
