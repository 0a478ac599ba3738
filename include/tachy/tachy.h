// tachy's C interface.
//
// A program built against this header runs with every later libtachy.so.1. Releases add functions, option names, field
// names and field types; they change no signature and no struct.
#ifndef TACHY_TACHY_H
#define TACHY_TACHY_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
// NOLINTBEGIN(modernize-use-using)

// Such as "0.1.0".
const char* tachy_version(void);

// Later releases may add kinds of failure, so compare with TACHY_OK.
typedef int32_t tachy_status;
enum {
  TACHY_OK = 0,
  TACHY_ERROR = 1,        // The call failed, and the next one may succeed.
  TACHY_DEVICE_ERROR = 2  // The GPU failed, and may fail until the process ends.
};

// These two describe this thread's last call that returned a status, and stay valid until its next.
// The cause and the fix; empty after a success.
const char* tachy_last_error(void);
// What was allowed but is probably a mistake. NULL ends the list.
const char* const* tachy_last_warnings(void);

// Types of a field. Any other number type of NumPy's array interface works too, such as "<f2" or ">i4".
#define TACHY_TEXT "text"    // UTF-8 that ends in NUL. Rank 0.
#define TACHY_BYTES "bytes"  // UTF-8, or the contents of an image file. Rank 1.
#define TACHY_UINT8 "|u1"
#define TACHY_INT64 "<i8"
#define TACHY_FLOAT32 "<f4"
#define TACHY_FLOAT64 "<f8"

// One named part of a request, in host memory. It is read during the call and not kept.
typedef struct tachy_field {
  const char* name;
  const char* type;
  const void* data;        // The first element.
  size_t rank;             // 0 for one value; at most 64.
  const int64_t* shape;    // `rank` extents.
  const int64_t* strides;  // `rank` steps in bytes, or NULL for a row-major array.
} tachy_field;

// A model of any family, or a compiled graph of <tachy/graph.h>. Threads may share one; their requests take turns.
typedef struct tachy_model tachy_model;

// `name` is a checkpoint, "demo", or the id of a model in the hub's cache. `options` is NULL, or a list of "name=value"
// that NULL ends: those of its description, and quiet. Unless "quiet=true", each choice and warning goes to stderr
// once. If one graph serves every request, as for a policy or a language model, this loads it. Otherwise it only checks
// the model: the first request loads the weights, and so does one that needs another graph than the last.
tachy_status tachy_model_load(const char* name, const char* const* options, tachy_model** model);
// Takes NULL too. No other call may be using the model.
void tachy_model_free(tachy_model* model);

// A JSON object with the model's "task", "family", the "fields" of a request, the "options" of a load, and "metadata".
// It lives as long as the model. That of a compiled graph is empty.
const char* tachy_model_description(const tachy_model* model);

// A field that repeats is given once for each value, and one of the kind "path" may be a file's name as text.
// `*outputs` are row-major arrays with strides, such as TACHY_FLOAT32 numbers or a TACHY_UINT8 image [height, width,
// 3]; single numbers of rank 0; or UTF-8 as TACHY_BYTES. The first is a family's main result. They stay valid until
// this thread runs a model again, or ends.
tachy_status tachy_model_run(tachy_model* model, const tachy_field* fields, size_t field_count,
                             const tachy_field** outputs, size_t* output_count);

// A robot policy. Threads may share one; their requests take turns.
typedef struct tachy_policy tachy_policy;

// `model` is a checkpoint folder, "demo", or the id of a model in the hub's cache. `options` is NULL, or a list of
// "name=value" that NULL ends: device, precision, override (any number, as "override=PATTERN=PRECISION"), calibration,
// kernels, robot, tokenizer, rtc_mode, rtc_schedule, rtc_max_guidance, max_batch, quiet. Unless "quiet=true", one line
// about the policy goes to stderr, and so does each warning, once.
tachy_status tachy_policy_load(const char* model, const char* const* options, tachy_policy** policy);
// Takes NULL too. No other call may be using the policy.
void tachy_policy_free(tachy_policy* policy);

// A JSON object that describes the expected request, as the server's first message does. It lives as long as the
// policy.
const char* tachy_policy_metadata(const tachy_policy* policy);
// The same without a load, and so without an identity. It lives until this thread calls this function again.
tachy_status tachy_policy_describe(const char* model, const char* const* options, const char** metadata);
size_t tachy_policy_chunk_size(const tachy_policy* policy);
size_t tachy_policy_action_width(const tachy_policy* policy);

// Writes [chunk size, action width] finite actions in robot units, or fails and writes nothing.
// `capacity` is how many floats `actions` has room for.
tachy_status tachy_policy_act(tachy_policy* policy, const tachy_field* fields, size_t field_count, float* actions,
                              size_t capacity);
// The same for `rows` requests, in launches of up to the `max_batch` option, which is 1 by default. Their fields follow
// one another, and `field_counts` says how many each has. Writes [rows, chunk size, action width]. If one request
// fails, the call does, and its error names the row.
tachy_status tachy_policy_act_batch(tachy_policy* policy, const tachy_field* fields, const size_t* field_counts,
                                    size_t rows, float* actions, size_t capacity);

// One robot's episode. It keeps the earlier ticks that its policy needs, if any, and adds them to each request. Every
// tick goes to one of the two functions that take one, in order; a gap is an error. Tick 0 starts a new episode. A call
// that fails changes nothing. One thread uses it at a time, and the policy must outlive it.
typedef struct tachy_episode tachy_episode;

tachy_status tachy_episode_create(tachy_policy* policy, tachy_episode** episode);
// Takes NULL too.
void tachy_episode_free(tachy_episode* episode);

// As `tachy_policy_act`.
tachy_status tachy_episode_act(tachy_episode* episode, int64_t tick, const tachy_field* fields, size_t field_count,
                               float* actions, size_t capacity);
// The same request, at a tick that needs no new chunk.
tachy_status tachy_episode_observe(tachy_episode* episode, int64_t tick, const tachy_field* fields, size_t field_count);

// A language model with its tokenizer and chat template. Threads may share one; their requests take turns.
typedef struct tachy_chat tachy_chat;

// `model` is a Hugging Face folder, or the id of a model in the hub's cache. `options` is as for a policy: device,
// precision, override, kernels, context, kv_bits, quiet.
tachy_status tachy_chat_load(const char* model, const char* const* options, tachy_chat** chat);
// Takes NULL too. No other call may be using the chat.
void tachy_chat_free(tachy_chat* chat);

// The most tokens that a prompt and its reply may have together.
size_t tachy_chat_context(const tachy_chat* chat);

// Is told what the reply has grown by, after every token and every chunk of the prompt, and returns 0 to stop it. Both
// texts are whole UTF-8, may be empty, and last for the call. A NUL follows each, and its size leaves that out.
typedef int (*tachy_chat_listener)(void* user, const char* content, size_t content_size, const char* reasoning,
                                   size_t reasoning_size);

// `request` and `*reply` are JSON objects, which docs/guides/chat.md describes. The reply stays valid until this thread
// asks again, or ends. `listener` may be NULL; it runs on this thread, and is given `user`.
tachy_status tachy_chat_answer(tachy_chat* chat, const char* request, tachy_chat_listener listener, void* user,
                               const char** reply);

// A model of inverse dynamics: a video in, an action between each two of its frames out. Threads may share one; their
// requests take turns.
typedef struct tachy_video_model tachy_video_model;

// `model` is a diffusers folder, or the id of a model in the hub's cache. `options` is as for a policy: device,
// precision, override, calibration, kernels, domain, viewpoint, fps, chunk, resolution, compute_steps, allow_clipping,
// quiet. The first video loads the weights, and so does one whose frames are fitted to another size than the last's.
tachy_status tachy_video_model_load(const char* model, const char* const* options, tachy_video_model** video_model);
// Takes NULL too. No other call may be using the model.
void tachy_video_model_free(tachy_video_model* video_model);

typedef struct tachy_video_actions {
  const float* values;  // [steps, width], and finite.
  size_t steps;
  size_t width;
  double fps;                  // Action i leads from i / fps to (i + 1) / fps seconds into the video.
  const char* const* choices;  // What was done to the video, such as resampling. NULL ends the list.
} tachy_video_actions;

// Is told how many of a video's windows are done, before the first and after each, and returns 0 to fail the call.
typedef int (*tachy_video_listener)(void* user, size_t done, size_t total);

// The fields are "video", a path or row-major uint8 [frames, height, width, 3], and optionally "prompt", and "seed" or
// "noise". What `*actions` points to stays valid until this thread infers again, or ends. `listener` may be NULL; it
// runs on this thread, and is given `user`.
tachy_status tachy_video_model_infer(tachy_video_model* video_model, const tachy_field* fields, size_t field_count,
                                     tachy_video_listener listener, void* user, tachy_video_actions* actions);

// A text-to-image model: a prompt in, a picture out. Threads may share one; their requests take turns.
typedef struct tachy_painter tachy_painter;

// `model` is a diffusers folder of FLUX, or the id of one in the hub's cache. `options` is as for a policy: device,
// precision, override, kernels, weights, lora ("FILE" or "FILE=STRENGTH", any number of times), tile, tokens, quiet.
// The weights are loaded by the first picture, and again by one of another size than the last.
tachy_status tachy_painter_load(const char* model, const char* const* options, tachy_painter** painter);
// Takes NULL too. No other call may be using the painter.
void tachy_painter_free(tachy_painter* painter);

typedef struct tachy_picture {
  const uint8_t* rgb;  // [height, width, 3]
  size_t height;
  size_t width;
} tachy_picture;

// Is told how many of a picture's steps are done, before the first and after each, and returns 0 to fail the call.
typedef int (*tachy_painter_listener)(void* user, size_t done, size_t total);

// The fields are "prompt", and optionally "width", "height", "steps", "guidance", "compute_steps", and "seed" or
// "latents", and "image" once for each of FLUX.2's reference images. What `*picture` points to stays valid until this
// thread draws again, or ends. `listener` may be NULL; it runs on this thread, and is given `user`.
tachy_status tachy_painter_draw(tachy_painter* painter, const tachy_field* fields, size_t field_count,
                                tachy_painter_listener listener, void* user, tachy_picture* picture);

// A row-major matrix in a low-bit format, on the CPU. docs/reference/formats.md lists the formats, the rules, and the
// sizes of `codes` and `scales`. `ranges` has a float for each scale under the rules that take it, or is NULL.
tachy_status tachy_quantize(const char* format, const char* rule, const float* ranges, size_t rows, size_t columns,
                            const float* values, void* codes, void* scales, float* tensor_scale);
tachy_status tachy_dequantize(const char* format, size_t rows, size_t columns, const void* codes, const void* scales,
                              float tensor_scale, float* values);

// NOLINTEND(modernize-use-using)
#ifdef __cplusplus
}
#endif

#endif
