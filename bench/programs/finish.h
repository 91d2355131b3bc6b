#ifndef FINISH_H
#define FINISH_H

#include <mpi.h>
#include <signal.h>
#include <stdlib.h>
#include <threads.h>
#include <unistd.h>

static void give_up(int signal_number)
{
    static const char words[] = "Alarm: MPI_Finalize hangs\n";

    (void)!write(STDERR_FILENO, words, sizeof words - 1);
    _Exit(signal_number);
}

/*
 * Ends MPI. Over UCX's TCP, MPICH 4.0 hangs if a rank closes its connections while another is still
 * in an earlier call and answers it: the first then stops answering. The nap keeps the two apart.
 * With many ranks it hangs all the same (pmodels/mpich#6596), so an alarm then ends them.
 */
static int finish(void)
{
    enum { PATIENCE_SECONDS = 10 };

    MPI_Barrier(MPI_COMM_WORLD);
    (void)thrd_sleep(&(struct timespec){.tv_nsec = 500000000}, NULL);
    (void)signal(SIGALRM, give_up);
    (void)alarm(PATIENCE_SECONDS);
    return MPI_Finalize();
}

#endif
