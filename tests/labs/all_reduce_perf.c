/* Stands in for nccl-tests under a real mpirun or srun: real ranks and host names, made-up figures.
 *
 * With NCCL_DEBUG=INFO each rank logs its connections where NCCL would, faster than mpirun reads them.
 * Each rank reports its settings on stderr. With STANDIN_HANG set, each rank does its worst to stay:
 * it ignores SIGTERM, leaves a child in another session, and adds a byte to the file of that name.
 * With STANDIN_SHARED set to a folder, the job on GPU 1 is slow while one runs on GPU 0.
 */
#include <fcntl.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

struct rank { char host[64]; int pid, device; char settings[512]; };

static const char *option(int argc, char **argv, const char *flag) {
    for (int i = 1; i + 1 < argc; i++)
        if (!strcmp(argv[i], flag)) return argv[i + 1];
    return "1";
}

static const char *variable(const char *name) { return getenv(name) ? getenv(name) : ""; }

static void hang(const char *tally) {
    signal(SIGTERM, SIG_IGN);
    if (fork() == 0) {
        setsid();
        FILE *file = fopen(tally, "a");
        fputc('.', file);
        fclose(file);
    }
    for (;;) pause();
}

/* The first job on each GPU waits for the other's, so they hang unless they do run at once. */
static int has_neighbour(const char *folder, int device) {
    char own[512], other[512];
    snprintf(own, sizeof own, "%s/gpu%d", folder, device);
    snprintf(other, sizeof other, "%s/gpu%d", folder, !device);
    int is_first = access(own, F_OK);
    flock(open(own, O_CREAT | O_RDWR, 0600), LOCK_SH);
    while (access(other, F_OK)) usleep(10000);
    return is_first || (device && flock(open(other, O_RDWR), LOCK_EX | LOCK_NB));
}

static void write_log(struct rank *own, int rank, int count) {
    char path[512] = "", *end = path, prefix[128];
    for (const char *c = variable("NCCL_DEBUG_FILE"); *c && end < path + 400; c++) {
        if (*c != '%') *end++ = *c;
        else if (*++c == 'h') end += sprintf(end, "%s", own->host);
        else end += sprintf(end, "%d", own->pid);
    }
    FILE *log = fopen(path, "w");
    setlinebuf(log = log ? log : stdout);
    sprintf(prefix, "%s:%d:%d [%d] NCCL INFO", own->host, own->pid, own->pid, own->device);
    fprintf(log, "%s NCCL version 2.25.1+cuda12.8\n", prefix);
    fprintf(log, "%s NET/IB : Using [0]mlx5_0:1/RoCE [1]mlx5_3:1/RoCE [RO]; OOB eth0:10.77.0.1<0>\n", prefix);
    fprintf(log, "%s Using network IB\n", prefix);
    for (int channel = 0; channel < 900; channel++)
        fprintf(log, "%s Channel %02d/1 : %d[%d] -> %d[%d] [send] via NET/IB/%d/GDRDMA/Shared\n", prefix,
                channel, rank, own->device, (rank + 2) % count, own->device, own->device);
}

static void print_table(struct rank *all, int count, long size, int cycles, double busbw) {
    printf("# nThread 1 nGpus 1 minBytes %ld maxBytes %ld step: 2(factor) warmup iters: 5 iters: 5"
           " agg iters: 1 validation: 1 graph: 0\n#\n# Using devices\n", size, size);
    for (int i = 0; i < count; i++) {
        printf("#  Rank %2d Group  0 Pid %6d on %10s device %2d [0x%02x] NVIDIA H100 80GB HBM3\n",
               i, all[i].pid, all[i].host, all[i].device, 0x1b + 0x28 * all[i].device);
        fprintf(stderr, "%s|%s\n", all[i].host, all[i].settings);
    }
    puts("#\n#       size         count      type   redop    root     time   algbw   busbw #wrong"
         "     time   algbw   busbw #wrong");
    while (!cycles) fflush(stdout), pause();
    double algbw = busbw * count / (2 * (count - 1)), time_us = size / algbw / 1e3;
    while (cycles--) {
        printf("%12ld  %12ld     float     sum      -1", size, size / 4);
        for (int place = 0; place < 2; place++) printf("  %7.1f  %6.2f  %6.2f      0", time_us, algbw, busbw);
        puts("");
    }
    printf("# Out of bounds values : 0 OK\n# Avg bus bandwidth    : %g \n#\n", busbw);
}

int main(int argc, char **argv) {
    if (argc == 2 && !strcmp(argv[1], "--help")) return !puts("USAGE: all_reduce_perf\n\t[-N,--run_cycles]");
    int rank, count;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &count);
    const char *local = getenv("SLURM_LOCALID") ? "SLURM_LOCALID" : "OMPI_COMM_WORLD_LOCAL_RANK";
    struct rank own = {.pid = getpid(), .device = atoi(variable(local))};
    if (getenv("NCCL_TESTS_DEVICE")) own.device = atoi(getenv("NCCL_TESTS_DEVICE"));
    struct rank *all = calloc(count, sizeof own);
    gethostname(own.host, sizeof own.host - 1);
    snprintf(own.settings, sizeof own.settings, "%s|%s|%s|%s", variable("NCCL_IB_HCA"),
             variable("NCCL_IB_GID_INDEX"), variable("LD_LIBRARY_PATH"), variable("SITE_TEXT"));
    MPI_Allgather(&own, sizeof own, MPI_BYTE, all, sizeof own, MPI_BYTE, MPI_COMM_WORLD);
    if (!strcmp(variable("NCCL_DEBUG"), "INFO")) write_log(&own, rank, count);
    if (getenv("STANDIN_HANG")) hang(getenv("STANDIN_HANG"));
    if (rank == 0) {
        const char *shared = getenv("STANDIN_SHARED");
        int is_endless = shared && atoi(option(argc, argv, "-n")) > 1000000;
        double busbw = !shared ? 90 : has_neighbour(shared, own.device) && own.device ? 15 : 45;
        int cycles = is_endless ? 0 : atoi(option(argc, argv, "-N"));
        print_table(all, count, atol(option(argc, argv, "-b")), cycles, busbw);
    }
    return MPI_Finalize();
}
