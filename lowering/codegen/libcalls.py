"""Keeping what an object calls to C99's libm, memcpy, memset and every libgcc's arithmetic.

LLVM's optimizer is told not to bring in other functions. Its code generator cannot be told, so the
object defines those for itself.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from lowering.codegen import functions
from lowering.codegen.machine import Machine

# LLVM would make sincos of a sine and a cosine that it knows for such.
_UNKNOWN = "memmove memcmp bcmp strlen wcslen memset_pattern16 exp10 exp10f sin sinf cos cosf"
_EXTREMUM = r"(?:maximum|minimum)\.(?:v\d+)?f\d\d"
_DECLARED_EXTREMUM = re.compile(rf"(?m)^declare (?P<kind>.*) @llvm\.(?P<name>{_EXTREMUM})\(.*")
# After the destination, a function's parameters, and the call that does its work.
_COPY = "ptr %from, {size} %size", "memcpy(ptr %to, ptr %from, {size} %size)"
_FILL = "{size} %size, i32 %byte", "memset(ptr %to, i32 %byte, {size} %size)"
_CLEAR = "{size} %size", "memset(ptr %to, i32 0, {size} %size)"
_ARM_MEMORY = {
    f"__aeabi_{name}{alignment}": form
    for name, form in {"memcpy": _COPY, "memset": _FILL, "memclr": _CLEAR}.items()
    for alignment in ("", "4", "8")
}

_HALF_TO_FLOAT = """
  %word = zext i16 %bits to i32
  %high = shl i32 %word, 16
  %sign = and i32 %high, u0x80000000
  %size = and i32 %word, u0x7FFF
  %moved = shl i32 %size, 13
  %normal = add i32 %moved, u0x38000000
  %count = uitofp i32 %size to float
  %scaled = fmul float %count, 0x3E70000000000000
  %subnormal = bitcast float %scaled to i32
  %is_subnormal = icmp ult i32 %size, u0x0400
  %finite = select i1 %is_subnormal, i32 %subnormal, i32 %normal
  %is_nan = icmp ugt i32 %size, u0x7C00
  %top = select i1 %is_nan, i32 u0x7FC00000, i32 u0x7F800000
  %special = or i32 %moved, %top
  %is_finite = icmp ult i32 %size, u0x7C00
  %unsigned = select i1 %is_finite, i32 %finite, i32 %special
  %signed = or i32 %unsigned, %sign
  %y = bitcast i32 %signed to float
"""
# The last bit of 0.5 is worth the least float16, so adding it rounds a subnormal.
_FLOAT_TO_HALF = """
  %word = bitcast float %x to i32
  %high = lshr i32 %word, 16
  %sign = and i32 %high, u0x8000
  %size = and i32 %word, u0x7FFFFFFF
  %kept = lshr i32 %size, 13
  %is_odd = and i32 %kept, 1
  %rebased = sub i32 %size, u0x37FFF001
  %rounded = add i32 %rebased, %is_odd
  %normal = lshr i32 %rounded, 13
  %magnitude = bitcast i32 %size to float
  %sum = fadd float %magnitude, 0.5
  %sum_bits = bitcast float %sum to i32
  %subnormal = sub i32 %sum_bits, u0x3F000000
  %is_subnormal = icmp ult i32 %size, u0x38800000
  %finite = select i1 %is_subnormal, i32 %subnormal, i32 %normal
  %overflows = icmp ugt i32 %finite, u0x7C00
  %number = select i1 %overflows, i32 u0x7C00, i32 %finite
  %payload = and i32 %kept, u0x03FF
  %nan = or i32 %payload, u0x7E00
  %is_nan = icmp ugt i32 %size, u0x7F800000
  %unsigned = select i1 %is_nan, i32 %nan, i32 %number
  %signed = or i32 %unsigned, %sign
  %bits = trunc i32 %signed to i16
"""


def restricted(text: str, machine: Machine) -> str:
    """The same LLVM IR, ready for the optimizer."""
    # Where floats or doubles may be soft, LLVM calls C23's fmaximum, or crashes.
    if machine.is_arm32 or machine.architecture == "riscv64":
        text = _DECLARED_EXTREMUM.sub(_extremum, text)
        text = re.sub(rf"@llvm\.(?={_EXTREMUM})", f"@{functions.PREFIX}", text)
    if machine.architecture not in ("x86_64", "aarch64"):
        text = _bfloat16_as_bits(text)
    if machine.architecture == "wasm32":
        text = re.sub(r"(?ms)^define .*?^}", _scalar_if_float16, text)
    attributes = [f'"no-builtin-{name}"' for name in _UNKNOWN.split()]
    if machine.is_arm32:  # Or it refers to the unwinder of C++, which refers to abort.
        attributes.append("nounwind")
    return re.sub(r"(?m)^define .*\)", rf"\g<0> {' '.join(attributes)}", text)


def definitions(text: str, machine: Machine) -> str:
    """LLVM IR of what the code for `text` may call."""
    lines = [*_float16(machine)] if " half" in text else []
    if machine.is_arm32:
        lines += _memory(_ARM_MEMORY, "i32")
    elif machine.architecture == "aarch64" and "apple" in machine.triple:
        lines += _memory({"bzero": _CLEAR}, "i64")
    return "\n".join(lines)


def _bfloat16_as_bits(text: str) -> str:
    """LLVM lacks the type there. Lowered code only moves it, or makes it of an integer."""
    narrowed = r"%wide\1 = \2 to float %\1 = call i16 @__truncsfbf2(float %wide\1)"
    return re.sub(
        r"\bbfloat\b", "i16", re.sub(r"%(\d+) = ([su]itofp .*) to bfloat", narrowed, text)
    )


def _scalar_if_float16(function: re.Match[str]) -> str:
    """For WebAssembly, LLVM never ends compiling a comparison of float16 vectors."""
    return (
        function[0].replace(" {\n", " noimplicitfloat {\n", 1)
        if " half" in function[0]
        else function[0]
    )


def _float16(machine: Machine) -> Iterator[str]:
    """Where float16 is a type of the calling convention, it is passed as one."""
    names, convention = [("__extendhfsf2", "__truncsfhf2")], ""
    if machine.is_arm32:
        names = [("__aeabi_h2f", "__aeabi_f2h"), ("__gnu_h2f_ieee", "__gnu_f2h_ieee")]
        convention = "arm_aapcscc"
    half = "i16" if machine.is_arm32 or machine.architecture == "wasm32" else "half"
    for widen, narrow in names:
        yield f"define {convention} float @{widen}({half} %x) nounwind {{"
        yield f"%bits = bitcast {half} %x to i16 {_HALF_TO_FLOAT} ret float %y }}"
        yield f"define {convention} {half} @{narrow}(float %x) nounwind {{"
        yield f"{_FLOAT_TO_HALF} %y = bitcast i16 %bits to {half} ret {half} %y }}"


def _extremum(declared: re.Match[str]) -> str:
    """It keeps a NaN. Of two zeros, the sign bits decide."""
    kind, name = declared["kind"], declared["name"]
    beats, of_signs = ("ogt", "and") if name.startswith("maximum") else ("olt", "or")
    bits, truth = (re.sub("half|float|double", each, kind) for each in (f"i{name[-2:]}", "i1"))
    return f"""define {kind} @{functions.PREFIX}{name}({kind} %a, {kind} %b) {{
      %a_bits = bitcast {kind} %a to {bits}
      %b_bits = bitcast {kind} %b to {bits}
      %tie_bits = {of_signs} {bits} %a_bits, %b_bits
      %tie = bitcast {bits} %tie_bits to {kind}
      %is_tie = fcmp oeq {kind} %a, %b
      %wins = fcmp {beats} {kind} %a, %b
      %is_nan = fcmp uno {kind} %a, %a
      %is_a = or {truth} %wins, %is_nan
      %either = select {truth} %is_a, {kind} %a, {kind} %b
      %y = select {truth} %is_tie, {kind} %tie, {kind} %either
      ret {kind} %y
    }}"""


def _memory(forms: Mapping[str, tuple[str, str]], size: str) -> Iterator[str]:
    """A system's own names for memcpy and memset."""
    yield f"declare ptr @memcpy(ptr, ptr, {size}) declare ptr @memset(ptr, i32, {size})"
    for name, form in forms.items():
        parameters, call = (each.format(size=size) for each in form)
        yield f"define void @{name}(ptr %to, {parameters}) nounwind {{"
        yield f"tail call ptr @{call} nobuiltin ret void }}"
