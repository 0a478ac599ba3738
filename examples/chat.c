// Prints a language model's reply as it comes, and then its JSON on stderr.
// Usage: chat_c MODEL '{"messages": [{"role": "user", "content": "Hello"}]}' [OPTION=VALUE...]
#include <stdio.h>
#include <tachy/tachy.h>

static int print(void* stream, const char* content, size_t content_size, const char* reasoning, size_t reasoning_size) {
  fwrite(reasoning, 1, reasoning_size, stderr);
  return fwrite(content, 1, content_size, stream) == content_size && fflush(stream) == 0;
}

int main(int argc, char** argv) {
  if (argc < 3) {
    fputs("usage: chat_c MODEL REQUEST [OPTION=VALUE...]\n", stderr);
    return 2;
  }
  tachy_chat* chat = NULL;
  const char* reply = NULL;
  tachy_status status = tachy_chat_load(argv[1], (const char* const*)argv + 3, &chat);
  if (status == TACHY_OK) status = tachy_chat_answer(chat, argv[2], print, stdout, &reply);
  if (status == TACHY_OK) {
    putchar('\n');
    fprintf(stderr, "%s\n", reply);
  } else {
    fprintf(stderr, "error: %s\n", tachy_last_error());
  }
  tachy_chat_free(chat);
  return status != TACHY_OK;
}
