/* Starts a bare Cortex-M4: Arm's MPS2 board, which prints through a debugger. */
#include <stdint.h>

void _start(void);

static void reset(void) {
    *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20; /* CPACR: switch the floating-point unit on. */
    __asm volatile("dsb\n isb");
    _start();
}

/* The processor starts from this stack pointer and this function. */
__attribute__((section(".vectors"), used)) static const struct {
    uintptr_t stack;
    void (*reset)(void);
} vectors = {0x20400000, reset};
