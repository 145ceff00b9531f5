<?php

namespace App;

use Baton\Laravel\Baton;
use Illuminate\Http\Response;
use Illuminate\Support\Facades\DB;

final class Shop
{
    public function buy(int $goods, int $user): Response
    {
        $lock = Baton::rule('checkout', goods: $goods, user: $user);

        return Baton::transaction($lock, function () use ($goods, $user): Response {
            $stock = (int) DB::table('goods')->where('id', $goods)->value('stock');
            if ($stock < 1) {
                return new Response("Sold out\n", 410);
            }
            usleep(5_000); // Pricing, coupons, a fraud check.
            DB::table('goods')->where('id', $goods)->update(['stock' => $stock - 1]);
            $order = DB::table('orders')->insertGetId(['goods' => $goods, 'user' => $user]);
            return new Response("Order $order\n", 201);
        });
    }

    public function pay(int $order): Response
    {
        if (!DB::table('orders')->where('id', $order)->where('payments', 0)->exists()) {
            return new Response("Nothing to pay\n", 410);
        }
        usleep(100_000); // The payment provider.
        DB::table('orders')->where('id', $order)->increment('payments');
        return new Response("Paid\n");
    }
}
