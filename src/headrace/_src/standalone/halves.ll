; LLVM calls these where a processor cannot convert float16, and not every compiler's library has them.

define internal float @__extendhfsf2(half %x) nounwind {
  %short = bitcast half %x to i16
  %bits = zext i16 %short to i32
  %size = and i32 %bits, 32767
  %moved = shl i32 %size, 13
  %normal = add i32 %moved, 939524096  ; The exponents' biases differ by 112.
  %special = or i32 %moved, 2139095040
  %whole = uitofp i32 %size to float
  %scaled = fmul float %whole, 0x3E70000000000000  ; 2 ** -24
  %subnormal = bitcast float %scaled to i32
  %is.special = icmp uge i32 %size, 31744
  %is.subnormal = icmp ult i32 %size, 1024
  %large = select i1 %is.special, i32 %special, i32 %normal
  %unsigned = select i1 %is.subnormal, i32 %subnormal, i32 %large
  %top = and i32 %bits, 32768
  %sign = shl i32 %top, 16
  %signed = or i32 %unsigned, %sign
  %result = bitcast i32 %signed to float
  ret float %result
}

define internal half @__truncsfhf2(float %x) nounwind {
  %bits = bitcast float %x to i32
  %size = and i32 %bits, 2147483647
  %kept = lshr i32 %size, 13
  %odd = and i32 %kept, 1
  %biased = add i32 %size, -939520001  ; Moves the exponent, and adds just under half of the last place.
  %even = add i32 %biased, %odd
  %normal = lshr i32 %even, 13
  %absolute = bitcast i32 %size to float
  %rounded = fadd float %absolute, 0.5  ; The last place of 0.5 is that of a subnormal float16.
  %rounded.bits = bitcast float %rounded to i32
  %subnormal = sub i32 %rounded.bits, 1056964608
  %is.subnormal = icmp ult i32 %size, 947912704
  %is.large = icmp uge i32 %size, 1199570944
  %is.nan = icmp ugt i32 %size, 2139095040
  %finite = select i1 %is.subnormal, i32 %subnormal, i32 %normal
  %number = select i1 %is.large, i32 31744, i32 %finite
  %unsigned = select i1 %is.nan, i32 32256, i32 %number
  %top = lshr i32 %bits, 16
  %sign = and i32 %top, 32768
  %signed = or i32 %unsigned, %sign
  %short = trunc i32 %signed to i16
  %result = bitcast i16 %short to half
  ret half %result
}
