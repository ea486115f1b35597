// Preloaded into a process on x86-64 Linux, this hides what came after AVX2 from CPUID.
// The kernel makes that instruction fault, and the handler here answers in its place.
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#define BIT(n) (1u << (n))
#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

// What the program asked for on SIGSEGV. It gets every fault that is not CPUID's.
static struct sigaction theirs;
static __typeof__(&sigaction) real_sigaction;

static long allow_cpuid(int allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed); }

static void answer(greg_t *registers) {
  unsigned leaf = registers[REG_RAX], subleaf = registers[REG_RCX], a, b, c, d;
  int saved = errno;
  allow_cpuid(1);
  __cpuid_count(leaf, subleaf, a, b, c, d);
  allow_cpuid(0);
  errno = saved;
  if (leaf == 7 && subleaf == 0) {
    // AVX-512's F, DQ, IFMA, PF, ER, CD, BW and VL.
    b &= ~(BIT(16) | BIT(17) | BIT(21) | BIT(26) | BIT(27) | BIT(28) | BIT(30) | BIT(31));
    // VBMI, VBMI2, GFNI, VAES, VPCLMULQDQ, VNNI, BITALG and VPOPCNTDQ.
    c &= ~(BIT(1) | BIT(6) | BIT(8) | BIT(9) | BIT(10) | BIT(11) | BIT(12) | BIT(14));
    // 4VNNIW, 4FMAPS, VP2INTERSECT, FP16, and AMX's three.
    d &= ~(BIT(2) | BIT(3) | BIT(8) | BIT(22) | BIT(23) | BIT(24) | BIT(25));
  }
  // All of these are newer: AVX-VNNI, BF16, AVX-IFMA, AVX10, APX, and the leaves of AMX and AVX10.
  if ((leaf == 7 && subleaf == 1) || leaf == 0x1d || leaf == 0x1e || leaf == 0x24)
    a = b = c = d = 0;
  registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
  registers[REG_RIP] += 2;
}

static void on_fault(int number, siginfo_t *info, void *context) {
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  const unsigned char *code = (const unsigned char *)registers[REG_RIP];
  if (info->si_code == SI_KERNEL && code[0] == 0x0f && code[1] == 0xa2) {
    answer(registers);
    return;
  }
  // The fault recurs, now under the program's own action. A signal that was sent does not.
  real_sigaction(number, &theirs, NULL);
  if (info->si_code <= 0) raise(number);
}

__attribute__((constructor)) static void start(void) {
  if (real_sigaction) return;
  real_sigaction = NEXT(sigaction);
  struct sigaction ours = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
  real_sigaction(SIGSEGV, &ours, &theirs);
  if (allow_cpuid(0)) {
    perror("The kernel refuses to make CPUID fault (arch_prctl ARCH_SET_CPUID)");
    _exit(EXIT_FAILURE);
  }
}

// LLVM and Python's faulthandler install handlers, which must not replace ours.
int sigaction(int number, const struct sigaction *action, struct sigaction *old) {
  start();  // Another library's constructor may come before ours.
  if (number != SIGSEGV) return real_sigaction(number, action, old);
  struct sigaction before = theirs;
  if (action) theirs = *action;
  if (old) *old = before;
  return 0;
}

sighandler_t signal(int number, sighandler_t handler) {
  struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART}, old;
  return sigaction(number, &action, &old) ? SIG_ERR : old.sa_handler;
}
