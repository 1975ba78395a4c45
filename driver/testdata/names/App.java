// One thread spins in compiled code, and the main one sleeps in interpreted code.
public class App {
    static volatile long sink;

    static void leaf() { for (int i = 0; i < 1000; i++) sink += i; }
    static void serve() { while (true) leaf(); }

    public static void main(String[] args) throws Exception {
        for (int i = 0; i < 20000; i++) leaf();
        new Thread(App::serve, "worker").start();
        System.out.println("ready");
        Thread.sleep(1000000);
    }
}
