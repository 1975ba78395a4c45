// One thread spins in compiled code, and the main one sleeps in interpreted code.
public class App {
    static volatile long sink;

    static void leaf() { for (int i = 0; i < 1000; i++) sink += i; }
    static void serve(long turns) { while (turns-- > 0) leaf(); }

    public static void main(String[] args) throws Exception {
        serve(20000);
        new Thread(() -> serve(Long.MAX_VALUE), "worker").start();
        System.out.println("ready");
        Thread.sleep(1000000);
    }
}
