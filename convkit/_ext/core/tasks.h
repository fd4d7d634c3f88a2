/* The one task loop, and what each thread keeps for it: scratch, and a way to notice Ctrl-C. */
#ifndef CK_TASKS_H
#define CK_TASKS_H

#include <Python.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { CK_DONE = 0, CK_NO_MEMORY = -1, CK_INTERRUPTED = -2 };

#define CK_SIGNAL_SECONDS 0.05 /* between looks for a signal, each of which takes the GIL */
#define CK_MOST_RANGES 16

/* Consecutive tasks. Each thread begins with a range of its own, and then helps with the others. So
 * it reads on where it left off, and meets in its cache what it made in the call before. */
typedef struct {
    _Alignas(64) _Atomic Py_ssize_t next;
    Py_ssize_t stop;
} ck_range;

/* The tasks of one call. It lies on the caller's stack. */
typedef struct {
    void (*function)(void *job, Py_ssize_t task, char *scratch);
    void *job;
    size_t scratch_bytes;
    double spin_seconds; /* for which a thread that has nothing to do stays awake */
    atomic_int interrupted;
    int orphaned; /* by a fork, which leaves the other threads behind */
    int range_count;
    _Alignas(64) atomic_int busy; /* threads that may be inside a task */
    ck_range ranges[CK_MOST_RANGES];
} ck_queue;

static void ck_fill_queue(ck_queue *queue, Py_ssize_t count, int threads) {
    const int ranges = threads < 1 ? 1 : threads < CK_MOST_RANGES ? threads : CK_MOST_RANGES;
    Py_ssize_t first = 0;
    for (int i = 0; i < ranges; i++) {
        atomic_init(&queue->ranges[i].next, first);
        queue->ranges[i].stop = first += count / ranges + (i < count % ranges);
    }
    queue->range_count = ranges;
}

static int ck_has_tasks(const ck_queue *queue) {
    for (int i = 0; i < queue->range_count; i++)
        if (queue->ranges[i].next < queue->ranges[i].stop) return 1;
    return 0;
}

typedef struct ck_thread {
    void *scratch; /* kept between calls, which saves page faults */
    size_t scratch_bytes;
    ck_queue *queue;  /* that it is working on */
    double next_look; /* for a signal; 0 if it does not look */
    struct ck_worker *workers;
    struct ck_thread *next_spare;
} ck_thread;

static pthread_key_t ck_thread_key;
static void ck_dismiss(struct ck_worker *workers);

static void ck_free_thread(void *given) {
    ck_thread *thread = given;
    if (!thread) return;
    ck_dismiss(thread->workers);
    free(thread->scratch);
    free(thread);
}

static inline int ck_create_thread_key(void) {
    return pthread_key_create(&ck_thread_key, ck_free_thread);
}

static ck_thread *ck_this_thread(void) {
    ck_thread *thread = pthread_getspecific(ck_thread_key);
    if (!thread && (thread = calloc(1, sizeof *thread)) &&
        pthread_setspecific(ck_thread_key, thread)) {
        free(thread);
        return NULL;
    }
    return thread;
}

/* Under ASan the block is always fresh and exact, so that overruns are caught. */
static char *ck_scratch(ck_thread *thread, size_t bytes) {
#ifndef __SANITIZE_ADDRESS__
    const size_t kept = 32 << 20; /* a larger block is given back at the next call */
    if (thread->scratch && bytes <= thread->scratch_bytes && thread->scratch_bytes <= kept)
        return thread->scratch;
#endif
    free(thread->scratch);
    if (posix_memalign(&thread->scratch, 64, bytes ? bytes : 1)) thread->scratch = NULL;
    thread->scratch_bytes = bytes;
    return thread->scratch;
}

static inline double ck_read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

#define ck_seconds() ck_read_clock(CLOCK_MONOTONIC)
#ifdef CLOCK_MONOTONIC_COARSE
#define ck_rough_seconds() ck_read_clock(CLOCK_MONOTONIC_COARSE)
#else
#define ck_rough_seconds() ck_seconds()
#endif

/* Runs Python code from a task; `function` returns nonzero to give the call up. That code may
 * itself call convkit, so meanwhile the thread's scratch and workers are hidden. */
static void ck_with_python(ck_thread *thread, int (*function)(void *), void *data) {
    pthread_setspecific(ck_thread_key, NULL);
    const PyGILState_STATE state = PyGILState_Ensure();
    const pid_t process = getpid();
    if (function(data)) thread->queue->interrupted = 1;
    if (getpid() != process) {
        if (!PyErr_Occurred())
            PyErr_SetString(PyExc_RuntimeError, "A signal's handler forked during a convkit call.");
        thread->queue->interrupted = thread->queue->orphaned = 1;
        thread->workers = NULL;
    }
    PyGILState_Release(state);
    ck_free_thread(pthread_getspecific(ck_thread_key));
    pthread_setspecific(ck_thread_key, thread);
}

/* A handler's exception stays set for the caller of the task loop. */
static int ck_handle_signals(void *unused) { return PyErr_CheckSignals(); }

static inline int ck_is_interrupted(ck_thread *thread) {
    if (thread->queue->interrupted) return 1;
    if (thread->next_look && ck_rough_seconds() > thread->next_look) {
        ck_with_python(thread, ck_handle_signals, NULL);
        thread->next_look = ck_rough_seconds() + CK_SIGNAL_SECONDS;
    }
    return thread->queue->interrupted;
}

/* A thread without scratch leaves the tasks to the others. */
static void ck_drain(ck_queue *queue, int place) {
    ck_thread *thread = ck_this_thread();
    char *scratch = thread ? ck_scratch(thread, queue->scratch_bytes) : NULL;
    if (!scratch) return;
    if (queue->scratch_bytes >= sizeof(Py_ssize_t)) *(Py_ssize_t *)scratch = 0;
    thread->queue = queue;
    queue->busy++;
    for (int i = 0; i < queue->range_count; i++) {
        ck_range *range = &queue->ranges[(place + i) % queue->range_count];
        for (Py_ssize_t task; !ck_is_interrupted(thread) && (task = range->next++) < range->stop;)
            queue->function(queue->job, task, scratch);
    }
    queue->busy--;
}

/* One turn of a wait that began at `since`. Yielding lets a thread that has work take the core. */
static inline void ck_wait(const ck_queue *queue, double since) {
    if (ck_seconds() - since < queue->spin_seconds) sched_yield();
    else nanosleep(&(struct timespec){0, 20000}, NULL);
}

/* The caller's part: tasks, and then signals until the other threads have finished theirs. */
static void ck_lead(ck_queue *queue, ck_thread *thread) {
    ck_drain(queue, 0);
    const double since = queue->busy ? ck_seconds() : 0;
    for (; queue->busy && !queue->orphaned; ck_wait(queue, since)) ck_is_interrupted(thread);
}

#endif
