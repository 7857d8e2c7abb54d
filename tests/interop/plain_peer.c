/* A peer written in C on UCP alone, with UCX's default settings.
 *
 *   plain_peer ADDRESS PORT echo|flood|careless|tagless|listen
 *
 * It connects to a UCX listener, and then echoes tags, stream bytes and active messages,
 * offers a region, and copies within ours. With "flood" it sends active messages until that fails.
 * The other parts only wait: without failure handling, without tags, or as a listener.
 */

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <ucp/api/ucp.h>

enum {
  room = 4 << 20,
  region_size = 4096,
  rounds = 4,
  tag_data = 1,
  tag_region = 2,
  tag_done = 3,
  am_id = 5
};

struct region_offer {
  uint64_t address;
  char key[1024];
};

static ucp_worker_h worker;
static ucp_ep_h peer;
static const ucp_request_param_t plain;
static char buffer[room];
static char region[region_size];
static char am_header[64];
static size_t am_header_size;
static size_t am_size;
static void* am_descriptor;
static int am_arrived;
static int flooding;

static void check(ucs_status_t status) {
  if (status == UCS_OK) return;
  if (!flooding) fprintf(stderr, "plain_peer: %s\n", ucs_status_string(status));
  _Exit(flooding ? 0 : 1);
}

static void finish(void* request) {
  if (!UCS_PTR_IS_PTR(request)) {
    check(UCS_PTR_STATUS(request));
    return;
  }
  while (ucp_request_check_status(request) == UCS_INPROGRESS) ucp_worker_progress(worker);
  check(ucp_request_check_status(request));
  ucp_request_free(request);
}

static size_t receive_tag(void* into, size_t capacity, ucp_tag_t tag) {
  ucp_tag_recv_info_t info;
  ucp_tag_message_h message = NULL;
  while ((message = ucp_tag_probe_nb(worker, tag, UINT64_MAX, 1, &info)) == NULL) ucp_worker_progress(worker);
  finish(ucp_tag_msg_recv_nbx(worker, into, capacity, message, &plain));
  return info.length;
}

static ucs_status_t on_message(void* unused, const void* header, size_t header_size, void* data, size_t size,
                               const ucp_am_recv_param_t* param) {
  (void)unused;
  memcpy(am_header, header, header_size);
  am_header_size = header_size;
  am_size = size;
  am_arrived = 1;
  am_descriptor = (param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0 ? data : NULL;
  if (am_descriptor != NULL) return UCS_INPROGRESS;
  memcpy(buffer, data, size);
  return UCS_OK;
}

static void on_error(void* unused, ucp_ep_h endpoint, ucs_status_t status) {
  (void)unused;
  (void)endpoint;
  check(status);
}

static void send_active_message(size_t size) {
  const ucp_request_param_t with_sender = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                           .flags = UCP_AM_SEND_FLAG_REPLY};
  finish(ucp_am_send_nbx(peer, am_id, am_header, am_header_size, buffer, size, &with_sender));
}

static void echo_once(void) {
  size_t size = receive_tag(buffer, room, tag_data);
  finish(ucp_tag_send_nbx(peer, buffer, size, tag_data, &plain));

  const ucp_request_param_t whole = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                     .flags = UCP_STREAM_RECV_FLAG_WAITALL};
  size_t received = 0;
  finish(ucp_stream_recv_nbx(peer, buffer, size, &received, &whole));
  finish(ucp_stream_send_nbx(peer, buffer, size, &plain));

  while (!am_arrived) ucp_worker_progress(worker);
  am_arrived = 0;
  if (am_descriptor != NULL) finish(ucp_am_recv_data_nbx(worker, am_descriptor, buffer, am_size, &plain));
  send_active_message(am_size);
}

static void trade_regions(ucp_context_h context) {
  const ucp_mem_map_params_t mapping = {
      .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
      .address = region,
      .length = region_size};
  ucp_mem_h memory = NULL;
  void* key = NULL;
  size_t key_size = 0;
  check(ucp_mem_map(context, &mapping, &memory));
  check(ucp_rkey_pack(context, memory, &key, &key_size));
  struct region_offer offer = {.address = (uintptr_t)region};
  memcpy(offer.key, key, key_size);
  finish(ucp_tag_send_nbx(peer, &offer, sizeof(offer.address) + key_size, tag_region, &plain));

  /* Copies the first half of the other side's region to its second half. */
  ucp_rkey_h theirs = NULL;
  receive_tag(&offer, sizeof(offer), tag_region);
  check(ucp_ep_rkey_unpack(peer, offer.key, &theirs));
  finish(ucp_get_nbx(peer, buffer, region_size / 2, offer.address, theirs, &plain));
  finish(ucp_put_nbx(peer, buffer, region_size / 2, offer.address + (region_size / 2), theirs, &plain));
  finish(ucp_ep_flush_nbx(peer, &plain));
  finish(ucp_tag_send_nbx(peer, NULL, 0, tag_done, &plain));
  receive_tag(buffer, room, tag_done);
}

static ucp_ep_params_t endpoint_params(int handles_failure) {
  const ucp_ep_params_t params = {
      .field_mask = UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER,
      .err_mode = handles_failure ? UCP_ERR_HANDLING_MODE_PEER : UCP_ERR_HANDLING_MODE_NONE,
      .err_handler = {on_error, NULL}};
  return params;
}

static void on_request(ucp_conn_request_h request, void* unused) {
  (void)unused;
  ucp_ep_params_t params = endpoint_params(1);
  params.field_mask |= UCP_EP_PARAM_FIELD_CONN_REQUEST;
  params.conn_request = request;
  check(ucp_ep_create(worker, &params, &peer));
}

static void listen_on(ucs_sock_addr_t place) {
  const ucp_listener_params_t params = {
      .field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
      .sockaddr = place,
      .conn_handler = {on_request, NULL}};
  ucp_listener_h listener = NULL;
  check(ucp_listener_create(worker, &params, &listener));
}

static void wait_a_minute(void) {
  for (const time_t end = time(NULL) + 60; time(NULL) < end;) ucp_worker_progress(worker);
  _Exit(0);
}

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  const int careless = strcmp(argv[3], "careless") == 0;
  const int tagless = strcmp(argv[3], "tagless") == 0;
  ucp_context_h context = NULL;
  const ucp_params_t wanted = {
      .field_mask = UCP_PARAM_FIELD_FEATURES,
      .features = (tagless ? 0 : UCP_FEATURE_TAG) | UCP_FEATURE_STREAM | UCP_FEATURE_AM | UCP_FEATURE_RMA};
  check(ucp_init(&wanted, NULL, &context));
  const ucp_worker_params_t defaults = {0};
  check(ucp_worker_create(context, &defaults, &worker));
  const ucp_am_handler_param_t handler = {
      .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB,
      .id = am_id,
      .cb = on_message};
  check(ucp_worker_set_am_recv_handler(worker, &handler));

  const struct sockaddr_in server = {.sin_family = AF_INET,
                                     .sin_port = htons((uint16_t)strtoul(argv[2], NULL, 10)),
                                     .sin_addr = {inet_addr(argv[1])}};
  const ucs_sock_addr_t place = {(const struct sockaddr*)&server, sizeof(server)};
  if (strcmp(argv[3], "listen") == 0) {
    listen_on(place);
    wait_a_minute();
  }
  ucp_ep_params_t params = endpoint_params(!careless);
  params.field_mask |= UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR;
  params.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
  params.sockaddr = place;
  check(ucp_ep_create(worker, &params, &peer));
  if (careless || tagless) wait_a_minute();
  finish(ucp_ep_flush_nbx(peer, &plain));

  flooding = strcmp(argv[3], "flood") == 0;
  for (int i = 0; flooding && i < 1000000; ++i) send_active_message(4000);
  if (flooding) _Exit(1);
  for (int i = 0; i < rounds; ++i) echo_once();
  trade_regions(context);
  _Exit(0);
}
