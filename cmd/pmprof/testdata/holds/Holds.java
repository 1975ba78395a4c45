// This is holds.c with a Java monitor.
import java.util.Random;
import java.util.Scanner;

public class Holds {
    static final Object lock = new Object();
    static volatile long inA, inB, thought;

    static long spin(long length) {
        long start = System.nanoTime(), spent;
        while ((spent = (System.nanoTime() - start) / 1000) < length) {}
        return spent;
    }

    static void site_a() { inA += spin(300); }
    static void site_b() { inB += spin(300); }
    static void think() { thought = spin(200); }

    static void work(Random random) {
        for (;; think()) {
            boolean rare = random.nextInt(4) == 0;
            synchronized (lock) {
                if (rare) site_b(); else site_a();
            }
        }
    }

    public static void main(String[] args) throws InterruptedException {
        for (int i = 1; i <= 4; i++) {
            Random random = new Random(i);
            Thread thread = new Thread(() -> work(random), "worker-" + i);
            thread.setDaemon(true);
            thread.start();
        }
        while (inA == 0 || inB == 0 || thought == 0) Thread.sleep(10); // By then all of it has been compiled.
        for (Scanner input = new Scanner(System.in);; input.nextLine()) {
            System.out.println("a=" + inA + " b=" + inB);
            if (!input.hasNextLine()) return;
        }
    }
}
