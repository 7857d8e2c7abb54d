/* Shows, without coucx, that UCX does not survive every failure of malloc. It connects two workers and sends
 * one message, with the nth allocation failing, for each n in turn.
 *
 *   UCX_NET_DEVICES=lo UCX_TLS=tcp ucx_malloc_failure 2>/dev/null
 */

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

enum outcome { survived, reported, stalled, crashed, outcome_count };

static long allocations_left = -1;

/* NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the C library's names */
void* __libc_malloc(size_t size);
void* malloc(size_t size) { return allocations_left-- == 0 ? NULL : __libc_malloc(size); }
/* NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming) */

static enum outcome send_one(long failing) {
  static char sent[100000];
  static char room[sizeof(sent)];
  const ucp_params_t wanted = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
  const ucp_worker_params_t defaults = {0};
  const ucp_request_param_t plain = {0};
  ucp_context_h context = NULL;
  ucp_worker_h sender = NULL;
  ucp_worker_h receiver = NULL;
  ucp_address_t* address = NULL;
  size_t length = 0;
  ucp_init(&wanted, NULL, &context);
  ucp_worker_create(context, &defaults, &sender);
  ucp_worker_create(context, &defaults, &receiver);
  ucp_worker_get_address(receiver, &address, &length);

  allocations_left = failing;
  const ucp_ep_params_t params = {
      .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE,
      .address = address,
      .err_mode = UCP_ERR_HANDLING_MODE_PEER};
  ucp_ep_h endpoint = NULL;
  if (ucp_ep_create(sender, &params, &endpoint) != UCS_OK) return reported;
  void* receive = ucp_tag_recv_nbx(receiver, room, sizeof(room), 1, 1, &plain);
  if (UCS_PTR_IS_ERR(receive) || UCS_PTR_IS_ERR(ucp_tag_send_nbx(endpoint, sent, sizeof(sent), 1, &plain)))
    return reported;
  for (int polls = 0; polls < 20000; ++polls) {
    if (ucp_request_check_status(receive) != UCS_INPROGRESS) return survived;
    ucp_worker_progress(sender);
    ucp_worker_progress(receiver);
  }
  return stalled;
}

int main(void) {
  int counts[outcome_count] = {0};
  for (long failing = 0; failing < 200; ++failing) {
    if (fork() == 0) {
      dup2(STDERR_FILENO, STDOUT_FILENO);
      alarm(10);
      _exit((int)send_one(failing));
    }
    int status = 0;
    wait(&status);
    const int signalled = WTERMSIG(status) == SIGALRM ? stalled : crashed;
    ++counts[WIFEXITED(status) ? WEXITSTATUS(status) % outcome_count : signalled];
  }
  printf("UCX %s: %d survived, %d reported an error, %d stalled, %d crashed\n", ucp_get_version_string(),
         counts[survived], counts[reported], counts[stalled], counts[crashed]);
  return 0;
}
