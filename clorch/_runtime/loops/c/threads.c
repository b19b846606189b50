// Divides a loop's tasks among threads. No result may depend on which thread takes a task, or on how many there are.
//
// Each thread starts on a share of its own, which keeps its data in its cache from one loop to the next, and then
// takes what the others have left. So the caller never waits for a helper to wake up, or to be given a core.

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

#define MOST_THREADS 256
// A helper looks for more work for this long, yielding its core to anything else that wants it, before it sleeps.
#define WATCHFUL_NANOSECONDS 400000
#define LOOKS_BETWEEN_YIELDS 64
// About this many cycles are worth another thread.
#define CYCLES_OF_A_THREAD 12000

typedef void Task(const void *context, long index, int thread);

static struct {
    pthread_mutex_t in_use, sleep;
    pthread_cond_t alarm;
    int started;
    Task *task;
    const void *context;
    long tasks;
    int threads;
    _Alignas(CACHE_LINE) atomic_long round;
    _Alignas(CACHE_LINE) atomic_int is_open, inside, sleeping;
    struct {
        _Alignas(CACHE_LINE) atomic_long next;
    } shares[MOST_THREADS];
} pool = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

static atomic_int allowed_threads = 1;

static int threads_for(double cycles) {
    int allowed = allowed_threads;
    return cycles >= (double)allowed * CYCLES_OF_A_THREAD ? allowed : greater(1, cycles / CYCLES_OF_A_THREAD);
}

static void take_tasks(int thread) {
    for (int turn = 0; turn < pool.threads; turn++) {
        int owner = (thread + turn) % pool.threads;
        long stop = pool.tasks * (owner + 1) / pool.threads;
        for (long index; (index = pool.shares[owner].next++) < stop;) pool.task(pool.context, index, thread);
    }
}

static void relax(long looks) {
    if (looks % LOOKS_BETWEEN_YIELDS == 0) sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
}

static long nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

static void await_round_after(long seen, long deadline) {
    for (long looks = 1; pool.round == seen; looks++) {
        relax(looks);
        if (looks % LOOKS_BETWEEN_YIELDS || nanoseconds() < deadline) continue;
        pthread_mutex_lock(&pool.sleep);
        pool.sleeping++;
        while (pool.round == seen) pthread_cond_wait(&pool.alarm, &pool.sleep);
        pool.sleeping--;
        pthread_mutex_unlock(&pool.sleep);
    }
}

static void *help(void *argument) {
    int thread = (int)(intptr_t)argument;
    fesetenv(FE_DFL_ENV);  // The thread that started this one may flush subnormals.
    for (long seen = 0, deadline = 0;;) {
        await_round_after(seen, deadline);
        seen = pool.round;
        pool.inside++;
        if (pool.is_open && thread < pool.threads) take_tasks(thread);
        pool.inside--;
        if (thread < allowed_threads) deadline = nanoseconds() + WATCHFUL_NANOSECONDS;
    }
    return NULL;
}

// If a thread cannot start, the others take its share.
static void start_helpers(int count) {
    sigset_t all, earlier;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &earlier);
    pthread_t helper;
    while (pool.started < count && !pthread_create(&helper, NULL, help, (void *)(intptr_t)(pool.started + 1))) {
        pthread_detach(helper);
        pool.started++;
    }
    pthread_sigmask(SIG_SETMASK, &earlier, NULL);
}

// Calls `task` for each index below `tasks`, with a number below `threads` that no other running call has.
static void in_parallel(int threads, long tasks, Task *task, const void *context) {
    threads = lesser(threads, tasks);
    if (threads < 2 || pthread_mutex_trylock(&pool.in_use)) {
        for (long index = 0; index < tasks; index++) task(context, index, 0);
        return;
    }
    if (pool.started < threads - 1) start_helpers(threads - 1);
    pool.task = task;
    pool.context = context;
    pool.tasks = tasks;
    pool.threads = threads;
    for (int thread = 0; thread < threads; thread++) pool.shares[thread].next = tasks * thread / threads;
    pool.is_open = true;
    pool.round++;
    if (pool.sleeping) {
        pthread_mutex_lock(&pool.sleep);
        pthread_cond_broadcast(&pool.alarm);
        pthread_mutex_unlock(&pool.sleep);
    }
    take_tasks(0);
    pool.is_open = false;
    for (long looks = 1; pool.inside; looks++) relax(looks);
    pthread_mutex_unlock(&pool.in_use);
}

static void forget_helpers(void) {
    pthread_mutex_init(&pool.in_use, NULL);
    pthread_mutex_init(&pool.sleep, NULL);
    pthread_cond_init(&pool.alarm, NULL);
    pool.started = pool.is_open = pool.inside = pool.sleeping = 0;
}

static bool set_threads(const Array *arguments) {
    allowed_threads = greater(1, fmin(arguments[0].number, MOST_THREADS));
    return true;
}
