<?php

namespace app\controller;

use Baton\ThinkPHP\Baton;
use think\facade\Db;
use think\Response;

final class Shop
{
    public function buy(int $goods, int $user): Response
    {
        $lock = Baton::rule('checkout', goods: $goods, user: $user);

        return Baton::transaction($lock, function () use ($goods, $user): Response {
            $stock = (int) Db::table('goods')->where('id', $goods)->value('stock');
            if ($stock < 1) {
                return response("Sold out\n", 410);
            }
            usleep(5_000); // Pricing, coupons, a fraud check.
            Db::table('goods')->where('id', $goods)->update(['stock' => $stock - 1]);
            $order = Db::table('orders')->insertGetId(['goods' => $goods, 'user' => $user]);
            return response("Order $order\n", 201);
        });
    }

    public function pay(int $order): Response
    {
        if (Db::table('orders')->where('id', $order)->where('payments', 0)->count() === 0) {
            return response("Nothing to pay\n", 410);
        }
        usleep(100_000); // The payment provider.
        Db::table('orders')->where('id', $order)->inc('payments')->update();
        return response("Paid\n");
    }
}
