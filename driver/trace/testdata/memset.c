// Prints what memset has made of a buffer, three times.
#include <stdio.h>
#include <string.h>

__attribute__((noipa)) void fill(int letter) {
  char buffer[100];
  memset(buffer, letter, sizeof buffer);
  fwrite(buffer, 1, sizeof buffer, stdout);
}

int main(void) {
  for (int letter = 'a'; letter <= 'c'; letter++) fill(letter);
  return 0;
}
